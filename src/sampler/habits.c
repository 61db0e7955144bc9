#include "sampler/habits.h"

#include "base/tables.h"
#include "sampler/layouts.h"

#include <stdatomic.h>
#include <sys/param.h>

#define SLOTS 4096
#define PROBES 8
#define RUNNERS 256
#define SAMPLES 5

/* A matrix product rereads its inputs and not its output, so each place has its own figure. The
 * later ones share the last. */
#define PLACES 6
#define MIXED PLACES

/* A time is put down to the place that has this share of it. */
#define DOMINANT 0.7

/* What a few faults may add to a launch. */
#define FAULT_SECONDS 5e-4

/* An update in place takes a third longer than a read. */
#define LEAST_REREADS 1.6
#define SURE_REREADS 2

/* An optimizer's updates take twice as long again while moves share the link with them. */
#define LEAST_LIST_REREADS 4

/* With more than this, it may be two passes over less than we think. */
#define PADDED_PASSES 1.2

/* A probe's fault in every block of an operand adds less than another pass would. But one block
 * that is touched here and there may fault for longer than a pass over several takes. */
#define PAST_PROBES 1.9
#define BLOCK_FAULT_SECONDS 1.5e-4

/* On the card, an update takes over twice as long as a read at the peak rate, and a matrix product
 * may be held up by its arithmetic. So a time from there counts for less. */
#define RESIDENT_DISCOUNT 2

/* More would decide nothing, and may be a wait for a prefetch. */
#define MOST_RESIDENT_PASSES 32

/* A concatenation also takes a list, with fewer large tensors than this. */
#define LEAST_SWEPT 8

/* A timing does not displace one that had this many times as much to go by. */
#define WEIGHTIER 2

/* Moves in both directions leave a kernel at least this part of the link. */
#define CROWDED_PART 2

/* By one such timing alone. */
#define MOST_CROWDED_PASSES 8

/* The passes in a few timings, oldest first. */
struct samples {
    uint32_t count;
    struct sample {
        float passes;
        float weight; /* the time of one pass */
    } of[SAMPLES];
};

/* Launches of one kind differ less than this on the card. */
#define HELD_UP 3

static struct slot {
    _Atomic uint64_t subject;
    atomic_bool rereads;
    bool sweeps;
    bool was_slow; /* in its last doubted timing, whichever operands were off the card */
    struct samples places[PLACES + 1]; /* and then those that no one place accounts for */
    struct samples doubted[PLACES + 1];
    struct samples resident;
    struct samples shares; /* of one pass over a list */
    float fewest; /* passes, in any timing with everything on the card; 0 if there was none */
    uint64_t farthest;
    struct habit habit;
} slots[SLOTS];

static uint64_t rereaders, mishaps;
static uint64_t runners[RUNNERS];

static struct slot *probe(uint64_t subject, size_t step)
{
    return &slots[(hash_word(0, subject) + step) % SLOTS];
}

static struct slot *find(uint64_t subject)
{
    for (size_t step = 0; step < PROBES; step++) {
        uint64_t found = probe(subject, step)->subject;
        if (found == subject || !found)
            return found ? probe(subject, step) : NULL;
    }
    return NULL;
}

/* In a crowded table, what rereads is the last to go. */
static struct slot *claim(uint64_t subject)
{
    struct slot *slot = probe(subject, 0);
    for (size_t step = 1; step < PROBES && slot->subject; step++) {
        if (!probe(subject, step)->subject || probe(subject, step)->rereads < slot->rereads)
            slot = probe(subject, step);
    }
    slot->rereads = slot->sweeps = slot->was_slow = false;
    memset(slot->places, 0, sizeof slot->places);
    memset(slot->doubted, 0, sizeof slot->doubted);
    slot->resident.count = slot->shares.count = 0;
    slot->fewest = 0;
    slot->farthest = 0;
    slot->subject = subject;
    return slot;
}

/* Once a schedule is in force, what is still off the card is mostly scraps, and operands that go on
 * further than we think. Their times say little, and must not push out the good ones. */
static void add_sample(struct samples *samples, double passes, double weight)
{
    size_t gone = 0;
    while (gone < samples->count &&
           (samples->count < SAMPLES || samples->of[gone].weight > WEIGHTIER * weight))
        gone++;
    if (gone == SAMPLES)
        return;
    samples->count = MIN(samples->count + 1, SAMPLES);
    for (; gone + 1 < samples->count; gone++)
        samples->of[gone] = samples->of[gone + 1];
    samples->of[gone] = (struct sample){(float)passes, (float)weight};
}

/* By weight. It is the lower of two middle ones, or 0 of none. */
static double median(const struct samples *samples)
{
    const struct sample *end = samples->of + samples->count;
    float found = 0;
    for (const struct sample *each = samples->of; each < end; each++) {
        double lead = 0;
        for (const struct sample *other = samples->of; other < end; other++)
            lead += other->passes < each->passes ? -other->weight : other->weight;
        found = lead > 0 ? MAX(found, each->passes) : found;
    }
    return found;
}

/* 0 until there are enough. */
static double least(const struct samples *samples)
{
    float found = samples->count < SAMPLES ? 0 : samples->of[0].passes;
    for (size_t i = 1; i < SAMPLES; i++)
        found = MIN(found, samples->of[i].passes);
    return found;
}

static double most_passes(const struct slot *slot)
{
    double most = 0;
    for (size_t place = 0; place <= MIXED; place++)
        most = MAX(most, median(&slot->places[place]));
    return most;
}

/* Where a launch's operands were. */
struct scene {
    double one_pass;
    bool large, spilled, padded;
    bool stopped; /* its time ran out before the end of an operand */
    bool tells;   /* something large was off the card */
    size_t chief; /* the place that its time is put down to */
    /* The time of one pass over each place's large operands that were off the card. */
    double off_card[PLACES];
};

static struct scene scene_of(const struct operand *operands, size_t count)
{
    struct scene scene = {.chief = MIXED};
    double *off_card = scene.off_card;
    for (const struct operand *each = operands; each < operands + count; each++) {
        bool large = each->span >= LEAST_REREAD_BYTES;
        scene.one_pass += each->seconds;
        scene.large |= large;
        scene.spilled |= each->spilled;
        scene.padded |= each->spilled && each->is_last;
        scene.stopped |= each->span < each->extent;
        scene.tells |= each->spilled && large;
        off_card[MIN(each->place, PLACES - 1)] += each->spilled && large ? each->seconds : 0;
    }
    for (size_t place = 0; place < PLACES; place++)
        scene.chief = off_card[place] >= DOMINANT * scene.one_pass ? place : scene.chief;
    return scene;
}

/* Some launches of an optimizer's first sweep wait for its new state's pages, with no fault to show
 * for it. Were it taken to reread, each of its launches would count as a sweep. */
static bool list_rereads(const struct slot *slot, const struct samples *latest)
{
    return (slot->rereads ? most_passes(slot) : least(latest)) >= LEAST_LIST_REREADS;
}

static void note_passes(struct slot *slot, struct scene scene, double passes)
{
    struct samples *samples = &slot->places[scene.chief];
    double weight = scene.one_pass;
    /* A launch that was held up seems to go further, and must not outweigh those that were not. */
    for (size_t i = 0; i < samples->count && scene.stopped; i++)
        weight = MAX(weight, samples->of[i].weight);
    add_sample(samples, passes, weight);
    bool rereads = subject_is_list(slot->subject) ? list_rereads(slot, samples)
                                                  : most_passes(slot) >= LEAST_REREADS;
    rereaders += rereads && !slot->rereads;
    slot->rereads = rereads;
}

/* Any one launch may have queued behind moves for any time, but not several running. */
static void note_crowded(struct slot *slot, struct scene scene, double seconds)
{
    double passes = seconds / scene.one_pass, believed = median(&slot->places[scene.chief]);
    add_sample(&slot->doubted[scene.chief], passes, 1);
    double at_least = least(&slot->doubted[scene.chief]) / CROWDED_PART;
    if (at_least > MAX(believed, LEAST_REREADS))
        note_passes(slot, scene, at_least);
}

/* Any one launch may have waited for new memory's pages, though a graph is timed too seldom to ask
 * again. And faults would not hold up every launch by so much. */
static bool outlasts_doubt(struct slot *slot, struct scene scene, double seconds, double passes)
{
    struct samples *doubted = &slot->doubted[scene.chief];
    bool is_again = slot->was_slow;
    slot->was_slow = passes >= LEAST_REREADS;
    add_sample(doubted, passes, 1);
    if (passes < LEAST_REREADS)
        return true;
    if (seconds - scene.one_pass >= FAULT_SECONDS)
        return is_again || subject_is_graph(slot->subject);
    return scene.chief != MIXED && scene.one_pass >= BLOCK_FAULT_SECONDS &&
           least(doubted) >= PAST_PROBES;
}

/* A product's small input may be reread ten times as often as its weights, so a little of it off
 * the card is much of the time. What is known of that is a guess, and cannot deny all rereading. */
static double passes_of_chief(const struct slot *slot, struct scene scene, double passes)
{
    if (scene.chief == MIXED)
        return passes;
    double excess = 0;
    for (size_t place = 0; place < PLACES; place++) {
        double usual = median(&slot->places[slot->places[place].count ? place : MIXED]);
        excess += place == scene.chief ? 0 : scene.off_card[place] * MAX(usual - passes, 0);
    }
    return MAX(passes - excess / scene.off_card[scene.chief], MIN(passes, SURE_REREADS));
}

static void note_fewest(struct slot *slot, double passes)
{
    if (slot->fewest == 0 || passes < slot->fewest)
        slot->fewest = (float)MAX(passes, 1);
}

static void note_rereads(struct slot *slot, struct scene scene, double seconds, bool doubted)
{
    double passes = traffic_working_seconds(seconds) / scene.one_pass;
    if (scene.large && !scene.spilled)
        note_fewest(slot, passes);
    if (scene.padded && passes > PADDED_PASSES && passes < LEAST_REREADS)
        return;
    if (doubted && !outlasts_doubt(slot, scene, seconds, passes))
        return;
    if (scene.tells)
        note_passes(slot, scene, passes_of_chief(slot, scene, passes));
    else if (scene.large && !scene.spilled)
        add_sample(&slot->resident, MIN(passes / RESIDENT_DISCOUNT, MOST_RESIDENT_PASSES), 1);
}

/* Any time at all is enough for a list of small tensors, and says nothing of the large ones that
 * other launches are left with. */
static void note_sweep(struct slot *slot, const struct operand *operands, size_t count,
                       double one_pass)
{
    add_sample(&slot->shares, slot->habit.passes, one_pass);
    slot->habit.passes = median(&slot->shares);
    size_t swept = 0;
    for (const struct operand *each = operands; each < operands + count; each++)
        swept += each->spilled && each->traffic >= LEAST_REREAD_BYTES;
    rereaders += swept >= LEAST_SWEPT && !slot->sweeps;
    slot->sweeps |= swept >= LEAST_SWEPT;
}

static void watch_for_mishap(const struct slot *slot, struct scene scene, double seconds)
{
    mishaps += slot->rereads && scene.tells && seconds > MISHAP_PASSES * scene.one_pass;
}

void habits_note(uint64_t subject, const struct operand *operands, size_t count, double seconds,
                 enum clarity clarity, bool staging)
{
    struct slot *slot = find(subject);
    bool doubted = clarity != TIMED_CLEAR;
    /* A time that includes a fault, or a wait for the link, shows only how far it went at most. */
    uint64_t most = slot && doubted ? slot->habit.reach : UINT64_MAX;
    bool tentative = !slot && doubted;
    if (!slot)
        slot = claim(subject);
    /* Time left over after a few small operands says nothing of what it does with large ones. */
    slot->habit = (struct habit){UINT64_MAX, MIN(operands->traffic / (double)operands->span, 1), 0,
                                 (float)traffic_working_seconds(seconds), tentative};
    for (size_t i = 0; i < count; i++) {
        slot->habit.largest = MAX(slot->habit.largest, operands[i].span);
        if (operands[i].span < operands[i].extent)
            slot->habit.reach = operands[i].span;
    }
    slot->farthest = MAX(slot->farthest, slot->habit.largest);
    slot->habit.reach = MIN(slot->habit.reach, most);
    struct scene scene = scene_of(operands, count);
    bool is_slow = traffic_working_seconds(seconds) >= LEAST_REREADS * scene.one_pass;
    if (staging)
        watch_for_mishap(slot, scene, seconds);
    /* A kind that has never been off the card may be a graph, which is timed seldom. */
    if (clarity == TIMED_CROWDED && scene.tells && is_slow && most_passes(slot) == 0)
        note_passes(slot, scene, MIN(seconds / scene.one_pass / CROWDED_PART, MOST_CROWDED_PASSES));
    else if (clarity == TIMED_CROWDED && scene.tells && is_slow)
        note_crowded(slot, scene, seconds);
    else if (!(staging && scene.tells && !is_slow &&
               median(&slot->places[scene.chief]) >= LEAST_REREADS))
        note_rereads(slot, scene, seconds, doubted);
    if (subject_is_list(subject))
        note_sweep(slot, operands, count, scene.one_pass);
}

void habits_note_staged(uint64_t subject, const struct operand *operands, size_t count,
                        double seconds)
{
    struct slot *slot = find(subject);
    struct scene scene = scene_of(operands, count);
    if (slot)
        watch_for_mishap(slot, scene, seconds);
    if (slot && scene.tells && scene.chief != MIXED)
        note_crowded(slot, scene, seconds);
}

void habits_note_on_card(uint64_t subject, double seconds, double one_pass)
{
    struct slot *slot = find(subject);
    if (slot)
        note_fewest(slot, traffic_working_seconds(seconds) / one_pass);
}

const struct habit *habits_find(uint64_t subject)
{
    const struct slot *slot = find(subject);
    return slot ? &slot->habit : NULL;
}

uint64_t habits_farthest(uint64_t subject)
{
    const struct slot *slot = find(subject);
    return slot ? slot->farthest : 0;
}

bool habits_rereads(uint64_t subject)
{
    const struct slot *slot = find(subject);
    return slot && slot->rereads;
}

bool habits_sweeps(uint64_t subject)
{
    const struct slot *slot = find(subject);
    return (slot && slot->sweeps) || runners[hash_word(0, subject) % RUNNERS] == subject;
}

void habits_note_run(uint64_t subject)
{
    rereaders += !habits_sweeps(subject);
    runners[hash_word(0, subject) % RUNNERS] = subject;
}

double habits_delay(uint64_t subject, const struct operand *operands, size_t count, double seconds,
                    bool doubted)
{
    const struct slot *slot = find(subject);
    double usual = 0;
    for (size_t i = 0; slot && i < count; i++)
        usual += slot->fewest * operands[i].seconds;
    double delay = traffic_working_seconds(seconds) - usual - (doubted ? FAULT_SECONDS : 0);
    return usual > 0 && delay > (HELD_UP - 1) * usual ? delay : 0;
}

double habits_passes(uint64_t subject, size_t place)
{
    const struct slot *slot = find(subject);
    if (!slot)
        return 1;
    const struct samples *own = &slot->places[MIN(place, PLACES - 1)];
    double passes = own->count      ? median(own)
                    : slot->rereads ? most_passes(slot)
                                    : median(&slot->resident);
    return passes >= LEAST_REREADS ? passes : 1;
}

bool habits_has_seen(uint64_t subject, size_t place)
{
    const struct slot *slot = find(subject);
    return slot && (slot->places[MIN(place, PLACES - 1)].count || slot->places[MIXED].count);
}

uint64_t habits_rereaders(void)
{
    return rereaders;
}

uint64_t habits_mishaps(void)
{
    return mishaps;
}
