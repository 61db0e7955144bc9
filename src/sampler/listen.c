#include "sampler/listen.h"

#include "base/deadline.h"
#include "base/size.h"
#include "sampler/blocks.h"
#include "sampler/faults.h"
#include "sampler/graphs.h"
#include "sampler/habits.h"
#include "sampler/meter.h"
#include "sampler/model.h"
#include "sampler/plots.h"
#include "sampler/spread.h"
#include "sampler/stage.h"
#include "sampler/tables.h"
#include "sampler/timings.h"
#include "sampler/trail.h"
#include "sampler/uses.h"

#include <stdlib.h>

/* How long a new kernel's launches wait for one of them to be timed, before they count as one pass
 * each. */
#define TIMING_PATIENCE (500 * MILLISECOND)
#define FIRST_RETIMING (100 * MILLISECOND)
#define STEERED_RETIMING (250 * MILLISECOND)
#define LONGEST_RETIMING (4 * SECOND)
#define LEAST_UPLOAD MIB

/* For the count of traffic, a launch that was never timed is taken to reread. */
#define UNKNOWN_PASSES 8
#define PLACES_ASKED 6

/* Replays of one graph that are next to each other are expanded once. */
static struct {
    CUgraphExec exec;
    uint32_t launches;
} replays;

static struct use *waiting;
static uint64_t now;
static uint64_t retime_at, retime_after;
static double traffic;
static bool had_gap;

static uint32_t epoch_of(const struct allocation *allocation)
{
    return model_of(allocation->device)->pace.epoch;
}

static struct allocation *credit_bytes(CUdeviceptr address, uint64_t bytes, double passes,
                                       enum user user)
{
    struct allocation *allocation = index_find_pooled(address);
    if (allocation) {
        bytes = index_reach(allocation, address, bytes);
        model_credit(allocation, address, bytes, passes, user);
        traffic += passes * (double)bytes;
    }
    return allocation;
}

static struct use *use_of(uint64_t subject, CUdeviceptr address, uint32_t launches)
{
    struct use *use = uses_recall(address, subject);
    const struct allocation *allocation = use ? NULL : uses_target(address);
    if (allocation && !(use = uses_get(allocation, address, subject, epoch_of(allocation))))
        credit_bytes(address, device_chunk_bytes(allocation->device), launches, BY_KERNEL);
    return use;
}

static void count_launches(uint64_t subject, const uint64_t *pointers, size_t count,
                           uint32_t launches)
{
    trail_launch(subject);
    spread_count(subject);
    for (size_t i = 0; i < count; i++) {
        struct use *use = use_of(subject, pointers[i], launches);
        if (!use)
            continue;
        if (!use->launches) {
            use->waiting_since = now;
            LL_PREPEND2(waiting, use, next_waiting);
        }
        use->launches += launches;
        trail_operand(use, i, launches);
    }
}

static void expand_replays(const struct signal *timed)
{
    if (!replays.launches)
        return;
    size_t count;
    uint64_t *pointers = graphs_pointers(replays.exec, &count);
    count_launches((uintptr_t)replays.exec, pointers, count, replays.launches);
    if (timed)
        timings_add(timed, pointers, count);
    free(pointers);
    replays.launches = 0;
}

static void take_graph(const struct signal *signal)
{
    if (replays.exec != (CUgraphExec)signal->subject)
        expand_replays(NULL);
    replays.exec = (CUgraphExec)signal->subject;
    replays.launches++;
    if (signal->stopwatch.context)
        expand_replays(signal);
}

static void take_copy(CUdeviceptr to, CUdeviceptr from, uint64_t bytes)
{
    spread_count_copy(bytes);
    const struct allocation *target = credit_bytes(to, bytes, 1, BY_COPY);
    bool uploaded =
        !credit_bytes(from, bytes, 1, BY_COPY) && from && target && bytes >= LEAST_UPLOAD;
    if (target)
        blocks_note_copy(target);
    if (uploaded && index_reach(target, to, bytes + 1) > bytes)
        uses_get(target, to + bytes, SUBJECT_UPLOAD_END, epoch_of(target));
}

/* Launches were dropped, so there were thousands. */
static void count_gap(void)
{
    DEVICE_FOREACH (device)
        traffic += UNKNOWN_PASSES * (double)device->capacity;
}

/* The index is held for one signal at a time, so that an allocation never waits long for it. */
static void take(const struct signal *signal)
{
    index_hold();
    meter_signal(signal);
    had_gap |= signal->follows_gap;
    if (signal->follows_gap)
        trail_note_gap();
    if (signal->kind == SIGNAL_GRAPH) {
        take_graph(signal);
    } else if (signal->kind == SIGNAL_COPY) {
        take_copy(signal->pointers[0], signal->pointers[1], signal->subject);
    } else {
        count_launches(signal->subject, signal->pointers, signal->count, 1);
        if (signal->stopwatch.context)
            timings_add(signal, signal->pointers, signal->count);
    }
    index_release();
}

static bool is_known(const struct use *use)
{
    return uses_estimate(use).span || habits_find(use->subject);
}

/* A guess from a habit leaves out rereading, and which operand this was is not known any more. */
static double passes_of(const struct use *use, struct guess guess)
{
    double passes = is_known(use) ? guess.passes : UNKNOWN_PASSES;
    for (size_t place = 0; place < PLACES_ASKED && !uses_estimate(use).span; place++) {
        double usual = habits_passes(use->subject, place);
        passes = usual > 1 ? MAX(passes, usual) : passes;
    }
    return passes;
}

static double traffic_of(const struct use *use, uint64_t span, double passes)
{
    return (double)span * passes * use->launches;
}

static void credit_use(const struct use *use, const struct allocation *allocation)
{
    struct guess guess = timings_guess(use, allocation, epoch_of(allocation));
    uint64_t span = guess.span, likely = guess.likely;
    double passes = guess.passes, with_rereads = passes_of(use, guess);
    traffic += traffic_of(use, span, with_rereads);
    if (plots_take_launches(use))
        return;
    /* An upload may have been one piece of many, so what lies past its end keeps one pass. */
    double throughout = passes <= 1 || likely >= span ? passes : 1;
    uint64_t spilled =
        model_credit(allocation, use->address, span, throughout * use->launches, BY_KERNEL);
    if (passes > throughout) {
        double rereads = (passes - 1) * (double)span / (double)likely;
        model_credit(allocation, use->address, likely, rereads * use->launches, BY_KERNEL);
    }
    if (spilled && allocation->device->managed)
        model_note_operands(allocation->device, (double)spilled * use->launches, with_rereads);
}

/* Heat that a fault's delay puts past an operand's end would be there to stay. */
static bool is_settled(const struct use *use)
{
    const struct habit *habit = habits_find(use->subject);
    return uses_estimate(use).span || (habit && !habit->tentative);
}

bool listen_awaits_second_timing(void)
{
    for (const struct use *use = waiting; use; use = use->next_waiting) {
        if (use->launches > 1 && is_known(use))
            return true;
    }
    return false;
}

static void credit_waiting(void)
{
    for (struct use **link = &waiting, *use; (use = *link);) {
        if (!is_settled(use) && now - use->waiting_since < TIMING_PATIENCE) {
            link = &use->next_waiting;
            continue;
        }
        const struct allocation *allocation = index_find_pooled(use->address);
        if (allocation) {
            uses_touch(use, allocation, epoch_of(allocation));
            credit_use(use, allocation);
        }
        use->launches = 0;
        *link = use->next_waiting;
    }
}

/* Soon after a change, to replace timings that were lost or early; then seldom. */
static void retime(uint64_t after)
{
    signals_retime();
    retime_after = MIN(MAX(after, FIRST_RETIMING), LONGEST_RETIMING);
    retime_at = now + retime_after;
}

void listen_gather(void)
{
    now = wall_now();
    signals_read(take);
    if (had_gap)
        count_gap();
    had_gap = false;
    index_hold();
    expand_replays(NULL);
    index_release();
    timings_read();
    index_hold();
    credit_waiting();
    index_release();
    uses_trim();
    DEVICE_FOREACH (device)
        model_advance(device);
    if (listen_awaits_second_timing())
        retime(0);
    else if (now >= retime_at)
        retime(2 * retime_after);
}

double listen_traffic(bool with_waiting)
{
    double bytes = traffic;
    index_hold();
    for (const struct use *use = waiting; use && with_waiting; use = use->next_waiting) {
        const struct allocation *allocation = index_find_pooled(use->address);
        if (!allocation)
            continue;
        struct guess guess = timings_guess(use, allocation, epoch_of(allocation));
        bytes += traffic_of(use, guess.span, passes_of(use, guess));
    }
    index_release();
    return bytes;
}

static void drop_launches(void)
{
    listen_after_move();
    timings_drop(false);
    replays.launches = 0;
    for (; waiting; waiting = waiting->next_waiting)
        waiting->launches = 0;
}

void listen_afresh(void)
{
    faults_gather(); /* or news of earlier moves would cast doubt on the new timings */
    drop_launches();
    timings_renew();
    timings_read();
    signals_wanted = true;
}

static bool hear_progress(void)
{
    signals_read(take);
    if (timings_collect())
        return true;
    /* The next try may then have something to go by. */
    signals_retime();
    return false;
}

/* A job that runs far ahead of the GPU would otherwise never have the end of its lap timed while
 * memory keeps moving. */
static void hear_the_last(void)
{
    signals_read(take);
    timings_read();
    timings_drop(false);
}

const struct gate_listener listen_at_the_gate = {hear_progress, timings_are_queued_in,
                                                 hear_the_last};

void listen_after_move(void)
{
    signals_read(take);
    timings_drop(true);
    /* Tables keep chunks on the move, and need no timings of these. */
    if (tables_are_steering())
        retime_at = MIN(retime_at, now + STEERED_RETIMING);
    else
        retime(0);
}

void listen_after_fault(void)
{
    signals_read(take);
    /* The driver reports staging's own prefetches too. */
    if (timings_doubt() && !stage_is_on())
        signals_retime();
}

void listen_rest(void)
{
    drop_launches();
    uses_clear();
    trail_clear();
    timings_renew();
}
