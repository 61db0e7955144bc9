#include "sampler/balance.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/options.h"
#include "heap/report.h"
#include "sampler/candidates.h"
#include "sampler/faults.h"
#include "sampler/model.h"
#include "sampler/plots.h"
#include "sampler/spread.h"
#include "sampler/tables.h"
#include "sampler/uses.h"
#include "telemetry/counters.h"
#include "tiers/hbm.h"

#include <stdlib.h>

#define LEAST_INTERVAL (20 * MILLISECOND)

/* Planning that moves nothing may take this small a part of one core. It takes the second while no
 * change is known of, for those that nobody announces, such as a hint. */
#define REST_PER_WORK 50
#define STEADY_REST_PER_WORK 500

/* After moves that could not be made, as when the host budget is spent. */
#define RETRY_INTERVAL (100 * MILLISECOND)

/* Room that comes and goes faster than this is the program's scratch, and not ours to fill. */
#define ROOM_WINDOW (125 * MILLISECOND)

/* Of VRAMPOOL_MOVE_RATE's bytes, this many seconds' worth can be saved up. */
#define SAVED_SECONDS 0.25

/* A job is said to have too much hot data once it has had for this long. That outlasts what
 * arguments wrongly claim, which faults take a second or two to disprove. */
#define CROWDED_TIME (2500 * MILLISECOND)

#define MOST_PASSES 1e9

static struct schedule {
    struct grounds grounds; /* of the last plan, if it moved nothing */
    double allowance;       /* bytes that may be moved */
    uint64_t allowed_at;
    uint64_t crowded_since;
    uint64_t next_round;
    uint64_t window_end;
    uint64_t least_room[2]; /* in the last window, and in this one */
} schedules[MAX_DEVICES];

static const char *const reasons[] = {
    [VERDICT_HEADROOM] = "headroom", [VERDICT_COLD] = "cold",       [VERDICT_HOT] = "hot",
    [VERDICT_ROOM] = "room",         [VERDICT_EVICTED] = "evicted", [VERDICT_SPREAD] = "spread",
};

static uint64_t lasting_room(struct device *device, uint64_t room, uint64_t now)
{
    struct schedule *schedule = &schedules[device->ordinal];
    /* An allocation may have come and gone between two rounds. */
    uint64_t least = less_or_zero(room, less_or_zero(device->hbm_peak, device->held[TIER_HBM]));
    device->hbm_peak = device->held[TIER_HBM];
    schedule->least_room[1] = MIN(schedule->least_room[1], least);
    uint64_t lasting = MIN(schedule->least_room[0], schedule->least_room[1]);
    if (now >= schedule->window_end) {
        schedule->least_room[0] = schedule->least_room[1];
        schedule->least_room[1] = room;
        schedule->window_end = now + ROOM_WINDOW;
    }
    return lasting;
}

/* Each byte that comes in may push another out. A move into free room takes what one read would. */
static uint64_t most_bytes(const struct device *device, uint64_t room, uint64_t now)
{
    struct schedule *schedule = &schedules[device->ordinal];
    double rate = (double)options_get()->move_rate;
    if (rate == 0)
        return MAX(device->capacity / 4, room);
    double seconds = schedule->allowed_at ? (double)(now - schedule->allowed_at) / SECOND : 0;
    schedule->allowance = MIN(schedule->allowance + seconds * rate, SAVED_SECONDS * rate);
    schedule->allowed_at = now;
    return (uint64_t)MIN(MAX(schedule->allowance, 0) / 2, (double)device->capacity / 4);
}

static struct snapshot take_snapshot(struct device *device, uint64_t now)
{
    uint64_t room = hbm_tier.room(device), lasting = lasting_room(device, room, now);
    /* What a swap of unequal chunks leaves over is not worth a move of its own. */
    if (lasting < MIN(device_chunk_bytes(device), device_spilled(device)))
        lasting = 0;
    return (struct snapshot){
        .rates = model_of(device)->rates,
        .doubt = model_of(device)->pace.doubt,
        .room = room,
        .lasting_room = lasting,
        .deficit = room ? 0 : hbm_deficit(device),
        .most_bytes = most_bytes(device, room, now),
        .least_heat = options_get()->promote_after,
        .least_idle = options_get()->demote_after / 1e3,
    };
}

static struct grounds grounds_of(const struct device *device, const struct snapshot *snapshot)
{
    return (struct grounds){device->held[TIER_HBM], device_spilled(device), snapshot->room,
                            snapshot->lasting_room, .epoch = model_of(device)->pace.epoch};
}

static bool last_plan_stands(const struct device *device, const struct snapshot *snapshot,
                             uint64_t now)
{
    struct grounds present = grounds_of(device, snapshot);
    return !snapshot->deficit && !faults_are_steering() && !tables_are_steering() &&
           grounds_stand(&schedules[device->ordinal].grounds, &present,
                         model_of(device)->hottest_spilled, now);
}

/* While a call waits for a range nothing else comes in, and no tuning option holds that back. */
static bool put_wanted_first(const struct device *device, struct snapshot *snapshot)
{
    for (const struct range *range = device->ranges; range; range = range->next) {
        if (range->wanted && range_may_move(range) && range->placed[TIER_HBM] < range->bytes) {
            snapshot->most_bytes = device->capacity / 4;
            snapshot->least_idle = 0;
            return true;
        }
    }
    return false;
}

static void account(struct device *device, const struct candidate *moved)
{
    struct model *model = model_of(device);
    struct heat *heat = model_heat(moved->owner);
    counter_add(COUNTER_moves, 1);
    counter_add(moved->resident ? COUNTER_moved_out_bytes : COUNTER_moved_in_bytes, moved->bytes);
    if (options_get()->move_rate)
        schedules[device->ordinal].allowance -= (double)moved->bytes;
    if (heat && moved->verdict == VERDICT_HOT)
        heat[moved->index].used_at = wall_now();
    if (heat && moved->verdict == VERDICT_SPREAD)
        heat[moved->index].covers = moved->resident;
    else if (heat && moved->verdict == VERDICT_HOT && !moved->probed)
        heat_promoted(&heat[moved->index]);
    else if (heat && moved->resident)
        heat_demoted(&heat[moved->index], &model->pace,
                     (double)moved->bytes / (double)device->capacity,
                     planner_move_cost(&model->rates, moved->bytes));
}

/* By range, and within one a move in first, since that is the reason for any move out. */
static int by_range(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return a->owner != b->owner ? ORDER((uintptr_t)a->owner, (uintptr_t)b->owner)
                                : ORDER(a->resident, b->resident);
}

static void report(struct candidate *moved, size_t count)
{
    qsort(moved, count, sizeof *moved, by_range);
    for (size_t first = 0, i = 0; first < count; first = i) {
        const struct range *range = moved[first].owner;
        struct log_evidence evidence = {0};
        for (; i < count && moved[i].owner == range; i++) {
            double heat = range->wanted ? 0 : moved[i].heat;
            evidence.chunks++;
            evidence.tabled += moved[i].counted;
            evidence.passes = MAX(evidence.passes, (uint64_t)MIN(heat + 0.5, MOST_PASSES));
            evidence.faults += faults_moved(&moved[i]);
        }
        bool shared = range->wanted && !moved[first].resident;
        report_moved(range, shared ? "shared" : reasons[moved[first].verdict], &evidence);
    }
}

/* Returns the bytes that moved. */
static uint64_t carry_out(struct device *device, struct candidate *candidates, size_t count,
                          size_t planned)
{
    struct move *moves = calloc(planned, sizeof *moves);
    if (!moves)
        return 0;
    for (size_t i = 0, at = 0; i < count; i++) {
        const struct candidate *each = &candidates[i];
        if (each->verdict == VERDICT_STAY)
            continue;
        moves[at] =
            (struct move){each->owner, each->index, each->resident ? TIER_HOST : TIER_HBM,
                          .forced = each->verdict == VERDICT_EVICTED, .hasty = each->probed};
        candidates[at++] = *each;
    }
    struct move_costs costs = engine_move(device, moves, planned);
    size_t done = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < planned; i++) {
        if (!moves[i].done)
            continue;
        account(device, &candidates[i]);
        bytes += candidates[i].bytes;
        candidates[done++] = candidates[i];
    }
    free(moves);
    if (model_learn(device, costs, done, bytes))
        uses_forget_estimates();
    report(candidates, done);
    return bytes;
}

bool balance_spread(struct device *device)
{
    if (!device->context || !engine_of(device)->may_move())
        return false;
    struct candidates list;
    size_t planned = spread_plan(device, most_bytes(device, 0, wall_now()), &list);
    return planned && carry_out(device, list.of, list.count, planned);
}

void balance_follow_driver(struct device *device)
{
    if (!faults_have_news(device) || !device->context)
        return;
    struct candidates evicted = candidates_evicted(device);
    if (!evicted.count)
        return;
    carry_out(device, evicted.of, evicted.count, evicted.count);
    device->has_spilled = true;
    hbm_found_full(device);
}

/* Paging would thrash here, so those who chose the engine that pages are told why it does not. */
static void note_crowding(const struct device *device, bool crowded, uint64_t now)
{
    struct schedule *schedule = &schedules[device->ordinal];
    if (!crowded || !schedule->crowded_since)
        schedule->crowded_since = crowded ? now : 0;
    else if (now - schedule->crowded_since >= CROWDED_TIME)
        MESSAGE_ONCE("the data in use is larger than GPU %d (%s): a fixed part stays on the card, "
                     "and the rest is read over the link",
                     device->ordinal, size_format(device->capacity).text);
}

static size_t plan(struct device *device, const struct snapshot *snapshot, bool only_wanted,
                   struct shortlist *shortlist, struct candidates *list)
{
    *shortlist = shortlist_new(snapshot);
    *list = candidates_shortlisted(device, shortlist, only_wanted);
    return planner_decide(snapshot, list->of, list->count);
}

uint64_t balance_device(struct device *device, bool urgent)
{
    struct schedule *schedule = &schedules[device->ordinal];
    uint64_t began = wall_now();
    if ((began < schedule->next_round && !urgent) || !device->context)
        return 0;
    struct snapshot snapshot = take_snapshot(device, began);
    if (!engine_of(device)->may_move() || (!urgent && last_plan_stands(device, &snapshot, began)))
        return 0;
    uint64_t worked = thread_time();
    bool only_wanted = urgent && put_wanted_first(device, &snapshot);
    struct shortlist shortlist;
    struct candidates list;
    size_t planned = plan(device, &snapshot, only_wanted, &shortlist, &list);
    if (planner_leaves_stragglers(&snapshot, list.of, list.count, device_spilled(device))) {
        snapshot.lasting_room = snapshot.room;
        planned = plan(device, &snapshot, only_wanted, &shortlist, &list);
    }
    worked = thread_time() - worked;
    if (device->managed)
        note_crowding(device, faults_show_loop(device) || shortlist.hot_bytes > device->capacity,
                      began);
    schedule->grounds = grounds_of(device, &snapshot);
    schedule->grounds.bar = shortlist_bar(&shortlist);
    plots_set_bar(device, schedule->grounds.bar);
    schedule->grounds.expire_at = list.count ? 0 : began + STEADY_REST_PER_WORK * worked;
    model_of(device)->hottest_spilled = 0;
    uint64_t moved = planned ? carry_out(device, list.of, list.count, planned) : 0;
    uint64_t rest = MAX(REST_PER_WORK * worked, planned ? RETRY_INTERVAL : LEAST_INTERVAL);
    schedule->next_round = moved ? 0 : wall_now() + rest;
    return moved;
}
