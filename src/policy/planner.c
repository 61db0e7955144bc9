#include "policy/planner.h"

#include <float.h>
#include <stdlib.h>
#include <sys/param.h>

/* Heat is an estimate, and within a loop it depends on whose turn came last. */
#define MARGIN 1.5
#define SLACK_PASSES 1.0

struct plan {
    const struct snapshot *snapshot;
    struct candidate *victim, *victims_end;
    uint64_t room;
    size_t moves;
};

double planner_move_cost(const struct rates *rates, uint64_t bytes)
{
    double saving = MAX(1 / rates->link - 1 / rates->hbm, 0.1 / rates->link);
    return (1 / rates->link + rates->remap_seconds / (double)bytes) / saving;
}

/* Residents, coldest first, then the rest, hottest first. Among equals the earliest leave first and
 * return last: what a program allocates late is usually its scratch. */
static int by_turn(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->resident != b->resident)
        return b->resident - a->resident;
    if (a->kept != b->kept)
        return a->kept - b->kept;
    int order = (a->heat > b->heat) - (a->heat < b->heat);
    if (!order)
        order = (a->order > b->order) - (a->order < b->order);
    return a->resident ? order : -order;
}

static void decide(struct plan *plan, struct candidate *candidate, enum verdict verdict)
{
    candidate->verdict = verdict;
    plan->moves++;
}

static bool pays_to_swap(const struct snapshot *snapshot, const struct candidate *in,
                         double heat_out)
{
    if (in->proven)
        return in->heat > heat_out;
    double cost = 2 * planner_move_cost(&snapshot->rates, in->bytes);
    return in->heat > (MARGIN + snapshot->doubt) * heat_out + cost + SLACK_PASSES;
}

static bool displace(struct plan *plan, const struct candidate *in)
{
    struct candidate *last = plan->victim;
    uint64_t room = plan->room;
    for (; room < in->bytes; last++) {
        if (last == plan->victims_end || last->kept ||
            !pays_to_swap(plan->snapshot, in, last->heat))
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
    for (uint64_t gone = 0; gone < plan->snapshot->deficit && plan->victim < plan->victims_end;) {
        gone += plan->victim->bytes;
        decide(plan, plan->victim++, VERDICT_HEADROOM);
    }
}

static bool is_hot(const struct snapshot *snapshot, const struct candidate *in)
{
    return in->proven || (in->heat > planner_move_cost(&snapshot->rates, in->bytes) &&
                          in->heat >= snapshot->least_heat);
}

static void promote(struct plan *plan, struct candidate *first, const struct candidate *end)
{
    const struct snapshot *snapshot = plan->snapshot;
    uint64_t moved = 0;
    for (struct candidate *in = first; in < end && moved < snapshot->most_bytes; in++) {
        if (is_hot(snapshot, in) && displace(plan, in))
            decide(plan, in, VERDICT_HOT);
        else if (in->bytes <= plan->room && moved + in->bytes <= snapshot->lasting_room)
            decide(plan, in, VERDICT_ROOM);
        else
            continue;
        plan->room -= in->bytes;
        moved += in->bytes;
    }
}

static void clear(struct plan *plan)
{
    for (uint64_t gone = 0; gone < plan->snapshot->clearing && plan->victim < plan->victims_end;
         plan->victim++) {
        if (plan->victim->unsure && !plan->victim->kept) {
            gone += plan->victim->bytes;
            decide(plan, plan->victim, VERDICT_COLD);
        }
    }
}

/* The usual answer is that nothing moves, and this finds it with no sort. */
static bool anything_may_move(const struct snapshot *snapshot, const struct candidate *candidates,
                              size_t count)
{
    double coldest = DBL_MAX;
    for (size_t i = 0; i < count; i++) {
        if (candidates[i].resident)
            coldest = MIN(coldest, candidates[i].heat);
    }
    for (size_t i = 0; i < count; i++) {
        const struct candidate *in = &candidates[i];
        if (!in->resident && (in->bytes <= snapshot->room || pays_to_swap(snapshot, in, coldest)))
            return true;
    }
    return snapshot->deficit || snapshot->clearing;
}

size_t planner_decide(const struct snapshot *snapshot, struct candidate *candidates, size_t count)
{
    size_t residents = 0;
    for (size_t i = 0; i < count; i++) {
        candidates[i].verdict = VERDICT_STAY;
        candidates[i].order = (uint32_t)i;
        candidates[i].kept = candidates[i].resident && candidates[i].idle < snapshot->least_idle;
        residents += candidates[i].resident;
    }
    if (!anything_may_move(snapshot, candidates, count))
        return 0;
    qsort(candidates, count, sizeof *candidates, by_turn);
    struct plan plan = {snapshot, candidates, candidates + residents, snapshot->room, 0};
    if (snapshot->deficit)
        shed(&plan);
    else
        promote(&plan, candidates + residents, candidates + count);
    clear(&plan);
    return plan.moves;
}

uint64_t planner_hot_bytes(const struct snapshot *snapshot, const struct candidate *candidates,
                           size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += !candidates[i].unsure && pays_to_swap(snapshot, &candidates[i], 0)
                     ? candidates[i].bytes
                     : 0;
    return bytes;
}
