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

#define MOST_COVERS 256

/* For covers to become hot enough, which takes two laps. */
#define PATIENCE (4 * SECOND)
#define REST_PER_WORK 50

static uint64_t subjects[REMEMBERED], latest;

static struct search {
    struct stopwatch last; /* with only its end */
    uint64_t last_number;
    struct idling idling;
    struct cover covers[MOST_COVERS];
    size_t count;
    bool is_growing; /* since a plan was last asked for */
    uint64_t bytes, begun_at, next_plan;
} searches[MAX_DEVICES];

void spread_count(uint64_t subject)
{
    subjects[++latest % REMEMBERED] = subject;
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
    *interlude = (struct interlude){.launches = milestone->number - search->last_number - 1};
    if (last->context != next->context || last->stream != next->stream ||
        interlude->launches > MOST_BETWEEN || latest - search->last_number > REMEMBERED)
        return false;
    for (uint64_t number = search->last_number + 1; number < milestone->number; number++) {
        const struct habit *habit = habits_find(subjects[number % REMEMBERED]);
        interlude->busy += habit ? habit->seconds : 0;
    }
    return !event_poll(last->context, last->end) &&
           !event_seconds(last->end, next->start, &interlude->seconds);
}

static struct cover offer_of(const struct milestone *milestone, bool *spilled)
{
    struct cover offer = milestone->operand;
    if (offer.bytes < LEAST_COVER)
        return (struct cover){0};
    model_read_seconds(milestone->allocation, offer.address, offer.bytes, spilled);
    offer.bytes = MIN(offer.bytes, MAX(MOST_COVER, milestone->allocation->range->chunk_bytes));
    return *spilled ? (struct cover){0} : offer;
}

static void forget(struct search *search)
{
    search->count = search->bytes = 0;
}

static bool has_cover(const struct search *search, struct cover like)
{
    for (const struct cover *each = search->covers; each < search->covers + search->count; each++) {
        if (each->address == like.address)
            return true;
    }
    return false;
}

static void follow(struct search *search, struct interlude interlude, struct cover offer,
                   double rate)
{
    /* Another lap's would be for the same waits. */
    if (search->count && (has_cover(search, offer) || wall_now() > search->begun_at + PATIENCE))
        forget(search);
    struct cover found = idling_follow(&search->idling, interlude, offer, rate);
    if (!found.bytes || search->count == MOST_COVERS)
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
    if (!find_interlude(search, milestone, &interlude)) {
        search->idling = (struct idling){0};
        interlude = (struct interlude){0};
    }
    bool spilled = false;
    follow(search, interlude, offer_of(milestone, &spilled), model_of(device)->rates.link);
    if (spilled)
        search->idling = (struct idling){0};
    stopwatch_discard(&search->last);
    search->last = *milestone->stopwatch;
    search->last.start = milestone->stopwatch->end = NULL;
    search->last_number = milestone->number;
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
    if (was_growing || !idling_is_worth(search->bytes, device_spilled(device)) ||
        now < search->next_plan || now > search->begun_at + PATIENCE || !is_allowed(device))
        return 0;
    *candidates = candidates_to_spread(device, search->covers, search->count);
    size_t planned =
        idling_decide(candidates->of, candidates->count, device_spilled(device), most_bytes);
    search->next_plan = now + REST_PER_WORK * (thread_time() - worked);
    if (planned)
        forget(search);
    return planned;
}
