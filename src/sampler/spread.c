#include "sampler/spread.h"

#include "base/deadline.h"
#include "base/options.h"
#include "base/size.h"
#include "sampler/habits.h"
#include "sampler/model.h"

#define REMEMBERED 8192

/* Timed launches that are further apart say too little of the time between them. */
#define MOST_BETWEEN 64

/* Of an operand, unless a chunk is larger. Reading the second in place lets a thread get about
 * thirty launches ahead. */
#define LEAST_COVER (8 * MIB)
#define MOST_COVER (32 * MIB)

/* Copies are not timed, and one of this size takes as long as a thread does for a launch. */
#define LONG_COPY (256 * KIB)
#define SUBJECT_LONG_COPY 0

#define MOST_COVERS 256

/* For covers to become hot enough, which takes two laps. */
#define PATIENCE (4 * SECOND)
#define REST_PER_WORK 50

static uint64_t subjects[REMEMBERED], latest;

static struct search {
    struct stopwatch last; /* with only its end */
    uint64_t last_number;
    double last_seconds;
    struct idling idling;
    struct cover covers[MOST_COVERS];
    size_t count;
    bool is_whole;   /* the lap has come round to them again */
    bool is_growing; /* since a plan was last asked for */
    uint64_t bytes, begun_at, next_plan;
} searches[MAX_DEVICES];

void spread_count(uint64_t subject)
{
    subjects[++latest % REMEMBERED] = subject;
}

void spread_count_copy(uint64_t bytes)
{
    if (bytes >= LONG_COPY)
        spread_count(SUBJECT_LONG_COPY);
}

uint64_t spread_latest(void)
{
    return latest;
}

/* False if that is not known. */
static bool find_interlude(const struct search *search, const struct milestone *milestone,
                           struct interlude *interlude)
{
    const struct stopwatch *last = &search->last, *next = milestone->stopwatch;
    *interlude = (struct interlude){.launches = milestone->number - search->last_number - 1,
                                    .first = search->last_seconds};
    if (last->context != next->context || last->stream != next->stream ||
        last->turns != next->turns || interlude->launches > MOST_BETWEEN ||
        latest - search->last_number > REMEMBERED)
        return false;
    for (uint64_t number = search->last_number + 1; number < milestone->number; number++) {
        uint64_t subject = subjects[number % REMEMBERED];
        const struct habit *habit = habits_find(subject);
        /* The time of one with large operands depends on where those are. */
        if (subject == SUBJECT_LONG_COPY || (habit && habit->largest >= LEAST_COVER))
            return false;
        interlude->busy += habit ? habit->seconds : 0;
    }
    return !event_poll(last->context, last->end) &&
           !event_seconds(last->end, next->start, &interlude->seconds);
}

/* The seconds for which its operand is read off the card, if that is enough to matter. */
static double spilled_seconds(const struct milestone *milestone, double rate)
{
    bool spilled = false;
    double seconds = model_read_seconds(milestone->allocation, milestone->operand.address,
                                        milestone->operand.bytes, &spilled);
    return spilled && seconds * rate >= LEAST_COVER ? seconds : 0;
}

static struct cover offer_of(const struct milestone *milestone)
{
    struct cover offer = milestone->operand;
    offer.bytes = MIN(offer.bytes, MAX(MOST_COVER, milestone->allocation->range->chunk_bytes));
    return offer.bytes < LEAST_COVER ? (struct cover){0} : offer;
}

static void forget(struct search *search)
{
    search->count = search->bytes = 0;
    search->is_whole = false;
}

static bool has_cover(const struct search *search, struct cover like)
{
    for (const struct cover *each = search->covers; each < search->covers + search->count; each++) {
        if (each->address == like.address)
            return true;
    }
    return false;
}

/* Another lap's covers would be for the same waits, and less of a later lap is timed. */
static void follow(struct search *search, const struct device *device, struct interlude interlude,
                   struct cover offer)
{
    search->is_whole |= has_cover(search, offer);
    if (search->count &&
        (wall_now() > search->begun_at + PATIENCE ||
         (search->is_whole && !idling_is_worth(search->bytes, device_spilled(device)))))
        forget(search);
    struct cover found =
        idling_follow(&search->idling, interlude, offer, model_of(device)->rates.link);
    if (!found.bytes || search->is_whole || search->count == MOST_COVERS)
        return;
    search->begun_at = search->count ? search->begun_at : wall_now();
    search->covers[search->count++] = found;
    search->bytes += found.bytes;
    search->is_growing = true;
}

void spread_note(const struct milestone *milestone)
{
    const struct device *device = milestone->allocation->device;
    struct search *search = &searches[device->ordinal];
    struct interlude interlude;
    if (!find_interlude(search, milestone, &interlude))
        interlude = (struct interlude){.launches = interlude.launches, .is_unknown = true};
    double off_card = spilled_seconds(milestone, model_of(device)->rates.link);
    follow(search, device, interlude, off_card > 0 ? (struct cover){0} : offer_of(milestone));
    if (off_card > 0)
        idling_get_ahead(&search->idling, off_card);
    if (idling_keeps_syncing(&search->idling))
        search->next_plan = wall_now() + PATIENCE;
    stopwatch_discard(&search->last);
    search->last = *milestone->stopwatch;
    search->last.start = milestone->stopwatch->end = NULL;
    search->last_number = milestone->number;
    search->last_seconds = milestone->seconds;
}

double spread_pace(const struct device *device)
{
    return idling_pace(&searches[device->ordinal].idling);
}

/* In a faster tier a cover would hide little, and might not find room there again. */
static bool is_allowed(const struct device *device)
{
    const struct options *options = options_get();
    return device->held[TIER_HOST] == device_spilled(device) && !options->demote_after &&
           !options->promote_after;
}

size_t spread_plan(struct device *device, uint64_t most_bytes, struct candidates *candidates)
{
    struct search *search = &searches[device->ordinal];
    bool was_growing = search->is_growing;
    search->is_growing = false;
    uint64_t now = wall_now(), worked = thread_time();
    if (was_growing || !search->idling.got_ahead ||
        !idling_is_worth(search->bytes, device_spilled(device)) || now < search->next_plan ||
        now > search->begun_at + PATIENCE || !is_allowed(device))
        return 0;
    *candidates = candidates_to_spread(device, search->covers, search->count);
    size_t planned =
        idling_awaits_entrants(&search->idling, candidates->of, candidates->count)
            ? 0
            : idling_decide(candidates->of, candidates->count, device_spilled(device), most_bytes);
    search->next_plan = now + REST_PER_WORK * (thread_time() - worked);
    if (planned)
        forget(search);
    return planned;
}
