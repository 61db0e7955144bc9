#include "policy/planner.h"

#include <float.h>
#include <stdlib.h>
#include <sys/param.h>

/* Heat is an estimate, and within a loop it depends on whose turn came last. */
#define MARGIN 1.5
#define COUNTED_MARGIN 1.2
#define SLACK_PASSES 1.0

/* What can wait gets only this part of a plan, or what cannot would queue behind it. */
#define EARLY_PART 16

/* Stragglers are at most this part of what is spilled. */
#define STRAGGLING_PART 8

struct plan {
    const struct snapshot *snapshot;

    /* Few of the residents ever leave, so they are sorted only as far as needed. The rest form a
     * heap, whose root is the last of them. */
    struct candidate *victim, *sorted_end, *victims_end;
    uint64_t room;
    size_t moves;
};

double planner_move_cost(const struct rates *rates, uint64_t bytes)
{
    double saving = MAX(1 / rates->link - 1 / rates->hbm, 0.1 / rates->link);
    return (1 / rates->link + rates->remap_seconds / (double)bytes) / saving;
}

/* Residents go coldest first, and the rest hottest first. Among equals the earliest leave first and
 * return last: what a program allocates late is usually its scratch. */
static int by_turn(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->kept != b->kept)
        return a->kept - b->kept;
    int order = (a->heat > b->heat) - (a->heat < b->heat);
    if (!order)
        order = (a->order > b->order) - (a->order < b->order);
    return a->resident ? order : -order;
}

static void exchange(struct candidate *a, struct candidate *b)
{
    struct candidate was = *a;
    *a = *b;
    *b = was;
}

static void sift(const struct plan *plan, size_t node)
{
    struct candidate *root = plan->victims_end - 1;
    size_t count = (size_t)(plan->victims_end - plan->sorted_end);
    for (size_t child; (child = 2 * node + 1) < count; node = child) {
        child += child + 1 < count && by_turn(root - child - 1, root - child) < 0;
        if (by_turn(root - node, root - child) < 0)
            break;
        exchange(root - node, root - child);
    }
}

/* Returns whether there is a victim at that place, which is at most one past those sorted. */
static bool reach(struct plan *plan, const struct candidate *place)
{
    if (place == plan->sorted_end && place < plan->victims_end) {
        exchange(plan->sorted_end++, plan->victims_end - 1);
        sift(plan, 0);
    }
    return place < plan->victims_end;
}

static void decide(struct plan *plan, struct candidate *candidate, enum verdict verdict)
{
    candidate->verdict = verdict;
    plan->moves++;
}

/* Most chunks have the size of the one before. */
static void set_toll(const struct snapshot *snapshot, struct toll *last, uint64_t bytes)
{
    if (last->bytes == bytes)
        return;
    *last = (struct toll){bytes, planner_move_cost(&snapshot->rates, bytes)};
}

static double swap_cost(const struct toll *toll)
{
    return 2 * toll->passes + SLACK_PASSES;
}

static double foresight_of(const struct candidate *candidate)
{
    return candidate->foresight > 0 ? candidate->foresight : 1;
}

/* It pays to swap the chunk with any that is colder than this. */
static double bid_of(const struct snapshot *snapshot, const struct toll *toll,
                     const struct candidate *in)
{
    double margin = in->counted ? COUNTED_MARGIN : MARGIN + (in->probed ? 0 : snapshot->doubt);
    double gain = in->heat - swap_cost(toll) / foresight_of(in);
    /* A loss can displace only what is unused, and a wider margin must not shrink it. */
    return gain / (gain < 0 ? MARGIN : margin);
}

double planner_counted_bar(const struct rates *rates, uint64_t bytes, double bar, double foresight)
{
    struct toll toll = {bytes, planner_move_cost(rates, bytes)};
    return bar * (COUNTED_MARGIN / MARGIN) + swap_cost(&toll) / foresight;
}

static bool is_hot(const struct snapshot *snapshot, const struct toll *toll,
                   const struct candidate *in)
{
    return in->heat * foresight_of(in) > toll->passes &&
           ((in->probed && !in->counted) || in->heat >= snapshot->least_heat);
}

static bool displace(struct plan *plan, const struct candidate *in, double bid)
{
    struct candidate *last = plan->victim;
    uint64_t room = plan->room;
    for (; room < in->bytes; last++) {
        if (!reach(plan, last) || last->kept || last->heat >= bid)
            return false;
        room += last->bytes;
    }
    /* Small victims may have been made needless by a large one after them. */
    for (struct candidate *victim = last; victim > plan->victim;) {
        victim--;
        if (room - victim->bytes >= in->bytes)
            room -= victim->bytes;
        else
            decide(plan, victim, VERDICT_COLD);
    }
    plan->victim = last;
    plan->room = room;
    return true;
}

static void shed(struct plan *plan)
{
    for (uint64_t gone = 0; gone < plan->snapshot->deficit && reach(plan, plan->victim);) {
        gone += plan->victim->bytes;
        decide(plan, plan->victim++, VERDICT_HEADROOM);
    }
}

static void promote(struct plan *plan, struct candidate *first, const struct candidate *end)
{
    const struct snapshot *snapshot = plan->snapshot;
    struct toll toll = {0};
    uint64_t moved = 0;
    for (struct candidate *in = first; in < end && moved < snapshot->most_bytes; in++) {
        bool waits = in->early && moved >= snapshot->most_bytes / EARLY_PART;
        set_toll(snapshot, &toll, in->bytes);
        if (!waits && is_hot(snapshot, &toll, in) &&
            displace(plan, in, bid_of(snapshot, &toll, in)))
            decide(plan, in, VERDICT_HOT);
        else if (in->bytes <= plan->room && moved + in->bytes <= snapshot->lasting_room)
            decide(plan, in, VERDICT_ROOM);
        else
            continue;
        plan->room -= in->bytes;
        moved += in->bytes;
    }
}

struct shortlist shortlist_new(const struct snapshot *snapshot)
{
    return (struct shortlist){.snapshot = snapshot, .coldest = DBL_MAX, .bid = -DBL_MAX};
}

static const struct toll *appraise(struct shortlist *list, const struct candidate *candidate)
{
    const struct toll *toll = &list->toll;
    set_toll(list->snapshot, &list->toll, candidate->bytes);
    list->hot_bytes +=
        !candidate->probed && candidate->heat > swap_cost(toll) ? candidate->bytes : 0;
    return toll;
}

void shortlist_note_resident(struct shortlist *list, const struct candidate *resident)
{
    appraise(list, resident);
    list->coldest = MIN(list->coldest, resident->heat);
}

bool shortlist_takes_entrant(struct shortlist *list, const struct candidate *in)
{
    const struct snapshot *snapshot = list->snapshot;
    const struct toll *toll = appraise(list, in);
    bool fits = in->bytes <= snapshot->room;
    list->has_room |= fits;
    if (!is_hot(snapshot, toll, in))
        return fits && in->bytes <= snapshot->lasting_room;
    double bid = bid_of(snapshot, toll, in);
    if (bid <= list->coldest)
        return fits;
    list->bid = MAX(list->bid, bid);
    list->sought += in->bytes;
    return true;
}

bool shortlist_lacks_victims(const struct shortlist *list)
{
    return list->found < MAX(list->snapshot->deficit, list->sought);
}

static bool is_kept(const struct snapshot *snapshot, const struct candidate *candidate)
{
    return candidate->resident && candidate->idle < snapshot->least_idle;
}

bool shortlist_takes_victim(struct shortlist *list, const struct candidate *resident)
{
    bool kept = is_kept(list->snapshot, resident);
    list->found += !kept && resident->heat <= list->coldest ? resident->bytes : 0;
    return list->snapshot->deficit || (!kept && resident->heat < list->bid);
}

double shortlist_bar(const struct shortlist *list)
{
    return list->has_room ? 0 : MIN(MAX(list->coldest, 0), FLT_MAX) * MARGIN;
}

bool grounds_stand(const struct grounds *then, const struct grounds *present, double hottest,
                   uint64_t now)
{
    return now < then->expire_at && hottest <= then->bar && present->epoch == then->epoch &&
           present->resident == then->resident && present->spilled == then->spilled &&
           present->room == then->room && present->lasting_room == then->lasting_room;
}

size_t planner_decide(const struct snapshot *snapshot, struct candidate *candidates, size_t count)
{
    if (!count)
        return 0;
    struct shortlist list = shortlist_new(snapshot);
    size_t residents = 0, entrants = 0;
    for (size_t i = 0; i < count; i++) {
        struct candidate *each = &candidates[i];
        each->verdict = VERDICT_STAY;
        each->order = (uint32_t)i;
        each->kept = is_kept(snapshot, each);
        if (each->resident) {
            shortlist_note_resident(&list, each);
            exchange(each, &candidates[residents++]);
        }
    }
    struct candidate *others = candidates + residents;
    for (struct candidate *in = others; in < candidates + count; in++) {
        if (shortlist_takes_entrant(&list, in))
            exchange(in, &others[entrants++]);
    }
    if (!entrants && !snapshot->deficit)
        return 0;
    struct plan plan = {snapshot, candidates, candidates, others, snapshot->room, 0};
    for (size_t node = residents / 2; node--;)
        sift(&plan, node);
    qsort(others, entrants, sizeof *others, by_turn);
    if (snapshot->deficit)
        shed(&plan);
    else
        promote(&plan, others, others + entrants);
    return plan.moves;
}

bool planner_leaves_stragglers(const struct snapshot *snapshot, const struct candidate *candidates,
                               size_t count, uint64_t spilled)
{
    if (!count || spilled > snapshot->room)
        return false;
    uint64_t left = spilled;
    for (const struct candidate *each = candidates; each < candidates + count; each++)
        left -= each->verdict == VERDICT_HOT || each->verdict == VERDICT_ROOM ? each->bytes : 0;
    return left && left <= spilled / STRAGGLING_PART;
}
