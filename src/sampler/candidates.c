#include "sampler/candidates.h"

#include "sampler/faults.h"
#include "sampler/hints.h"
#include "sampler/model.h"
#include "sampler/plots.h"

#include <float.h>
#include <stdlib.h>

#define FIRST_CAPACITY 256

/* What was allocated or copied to more lately than this is likely to have its first launch next. */
#define FRESH_SECONDS 0.1F

/* Kept between rounds: large blocks that come and go would fragment the thread's heap. */
static struct candidates list;
static size_t capacity;

/* Goes over the chunks that may move from one side, in order of allocation. */
struct walk {
    struct range *range;
    uint32_t next; /* chunk */
    bool resident;
    uint32_t epoch;
    uint64_t now;
};

static bool has_chunks_for(const struct walk *walk, const struct range *range)
{
    uint64_t in_hbm = range->placed[TIER_HBM];
    return (walk->resident ? in_hbm > 0 : in_hbm < range->bytes) && range_may_move(range);
}

static void enter_range(struct walk *walk, struct range *range)
{
    while (range && !has_chunks_for(walk, range))
        range = range->next;
    walk->range = range;
    walk->next = 0;
}

static struct walk walk_over(const struct device *device, bool resident)
{
    struct walk walk = {
        .resident = resident, .epoch = model_of(device)->pace.epoch, .now = wall_now()};
    enter_range(&walk, device->ranges);
    return walk;
}

static float heat_of(const struct range *range, size_t chunk, uint32_t epoch)
{
    if (range->wanted)
        return FLT_MAX;
    return range->heat ? (float)heat_now(&range->heat[chunk], epoch) : 0;
}

/* Nothing is known of the time before we listened. */
static float idle_seconds(const struct range *range, size_t chunk, uint64_t now)
{
    uint64_t used_at = range->heat ? range->heat[chunk].used_at : 0;
    used_at = MAX(used_at, MAX(range->created_at, range->device->spilled_at));
    return (float)less_or_zero(now, used_at) * (1.0F / SECOND);
}

void candidates_describe(struct candidate *candidate)
{
    if (!plots_describe(candidate))
        faults_describe(candidate);
}

/* In a loop, heat is a pass ahead for whichever had its turn last. That must not call back a chunk
 * that was sent out to cover a wait, while others like it could come instead. */
static void describe_past(struct candidate *candidate)
{
    const struct range *range = candidate->owner;
    struct heat heat = range->heat ? range->heat[candidate->index] : (struct heat){0};
    if (candidate->probed || range->wanted)
        return;
    if (candidate->resident && !heat.launched && candidate->heat <= 1 &&
        candidate->idle > FRESH_SECONDS)
        candidate->heat = PLANNER_UNUSED_HEAT;
    else if (!candidate->resident && heat.covers)
        candidate->heat = MAX(candidate->heat - 1, 0);
}

static struct candidate candidate_of(const struct walk *walk, struct range *range, uint32_t chunk)
{
    struct candidate candidate = {
        .owner = range,
        .index = chunk,
        .heat = heat_of(range, chunk, walk->epoch),
        .bytes = chunk_size(range, chunk),
        .resident = walk->resident,
        .idle = idle_seconds(range, chunk, walk->now),
    };
    candidates_describe(&candidate);
    describe_past(&candidate);
    hints_describe(&candidate);
    return candidate;
}

static uint32_t skip(const struct walk *walk, double bar)
{
    size_t chunk = faults_skip(walk->range, walk->next, walk->resident, bar);
    return (uint32_t)plots_skip(walk->range, chunk, walk->resident, bar);
}

/* It may leave out residents that are no colder than the bar, and others that are colder. */
static bool walk_on(struct walk *walk, double bar, struct candidate *candidate)
{
    for (struct range *range; (range = walk->range); enter_range(walk, range->next)) {
        while ((walk->next = skip(walk, bar)) < range->chunk_count) {
            uint32_t chunk = walk->next++;
            if ((range->chunks[chunk].tier == TIER_HBM) != walk->resident)
                continue;
            *candidate = candidate_of(walk, range, chunk);
            return true;
        }
    }
    return false;
}

/* If memory is short, the plan is made from fewer. */
static void add(const struct candidate *candidate)
{
    if (list.count == capacity) {
        size_t more = MAX(2 * capacity, FIRST_CAPACITY);
        struct candidate *larger = reallocarray(list.of, more, sizeof *larger);
        if (!larger)
            return;
        list.of = larger;
        capacity = more;
    }
    list.of[list.count++] = *candidate;
}

struct candidates candidates_shortlisted(struct device *device, struct shortlist *shortlist,
                                         bool only_wanted)
{
    struct candidate each;
    list.count = 0;
    for (struct walk walk = walk_over(device, true); walk_on(&walk, shortlist->coldest, &each);)
        shortlist_note_resident(shortlist, &each);
    const struct snapshot *snapshot = shortlist->snapshot;
    double bar = snapshot->room < device_chunk_bytes(device) ? shortlist_bar(shortlist) : 0;
    for (struct walk walk = walk_over(device, false); walk_on(&walk, bar, &each);) {
        if ((!only_wanted || walk.range->wanted) && shortlist_takes_entrant(shortlist, &each))
            add(&each);
    }
    bar = snapshot->deficit ? DBL_MAX : shortlist->bid;
    for (struct walk walk = walk_over(device, true);
         shortlist_lacks_victims(shortlist) && walk_on(&walk, bar, &each);) {
        if (shortlist_takes_victim(shortlist, &each))
            add(&each);
    }
    return list;
}

static bool may_spread(const struct range *range, size_t chunk)
{
    return range_may_stage(range) && range->heat && range->chunks[chunk].hint == HINT_NONE;
}

/* A chunk is `chosen` at most once. */
static void add_cover(const struct walk *walk, const struct device *device, struct cover cover)
{
    const struct allocation *allocation = index_find_pooled(cover.address);
    if (!allocation || allocation->device != device)
        return;
    for (struct piece piece = piece_before(allocation, cover.address, cover.bytes);
         piece_next(&piece);) {
        struct chunk *chunk = &piece.range->chunks[piece.chunk];
        if (chunk->chosen || chunk->tier != TIER_HBM || !may_spread(piece.range, piece.chunk))
            continue;
        struct candidate each = candidate_of(walk, piece.range, (uint32_t)piece.chunk);
        size_t before = list.count;
        add(&each);
        chunk->chosen = list.count > before;
    }
}

struct candidates candidates_to_spread(struct device *device, const struct cover *covers,
                                       size_t count)
{
    struct candidate each;
    struct walk walk = walk_over(device, true);
    list.count = 0;
    index_hold();
    for (size_t i = 0; i < count; i++)
        add_cover(&walk, device, covers[i]);
    index_release();
    for (const struct candidate *out = list.of; out < list.of + list.count; out++)
        ((struct range *)out->owner)->chunks[out->index].chosen = false;
    for (walk = walk_over(device, false); walk_on(&walk, 0, &each);) {
        const struct range *range = each.owner;
        if (may_spread(range, each.index) && !range->heat[each.index].covers)
            add(&each);
    }
    return list;
}

struct candidates candidates_evicted(struct device *device)
{
    struct candidate each;
    list.count = 0;
    for (struct walk walk = walk_over(device, true); walk_on(&walk, DBL_MAX, &each);) {
        each.verdict = VERDICT_EVICTED;
        if (faults_take_eviction(each.owner, each.index))
            add(&each);
    }
    return list;
}
