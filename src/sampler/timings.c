#include "sampler/timings.h"

#include "policy/schedule.h"
#include "policy/traffic.h"
#include "sampler/blocks.h"
#include "sampler/faults.h"
#include "sampler/habits.h"
#include "sampler/layouts.h"
#include "sampler/meter.h"
#include "sampler/model.h"
#include "sampler/spread.h"
#include "sampler/stage.h"
#include "sampler/uses.h"

#include <stdlib.h>

/* Timing a launch costs its thread about two microseconds. */
#define TIMINGS_PER_TICK 48

/* A thread may submit a whole step between two ticks, so the allowance is saved up to this. */
#define MOST_UNDER_WAY 1024
#define SPARE_EVENTS 16

/* An operand is sought up to this many times as far as the next pointer. */
#define MOST_STRETCH 8

/* Longer lists are of unrelated tensors. */
#define MOST_MATCHED 16

/* A time that is this share of another is as good as the same. */
#define SAME_TIME 0.9

struct timing {
    struct stopwatch stopwatch;
    uint64_t subject, number;
    double seconds; /* negative until it has ended */
    bool doubted;
    struct timing *prev, *next;
    size_t count;
    uint64_t pointers[];
};

struct target {
    struct use *use;
    const struct allocation *allocation;
};

static struct timing *timings;
static int under_way;
static uint64_t first_turn; /* a launch from before it may have been timed across a move */
static int grant = MOST_UNDER_WAY;

void timings_add(const struct signal *signal, const uint64_t *pointers, size_t count)
{
    struct stopwatch stopwatch = signal->stopwatch;
    bool current = count && stopwatch.turns >= first_turn;
    struct timing *timing = current ? malloc(sizeof *timing + count * sizeof *pointers) : NULL;
    if (!timing) {
        stopwatch_discard(&stopwatch);
        return;
    }
    *timing = (struct timing){stopwatch, signal->subject, spread_latest(), -1, .count = count};
    memcpy(timing->pointers, pointers, count * sizeof *pointers);
    DL_APPEND(timings, timing);
    under_way++;
}

static void drop(struct timing *timing)
{
    stopwatch_discard(&timing->stopwatch);
    DL_DELETE(timings, timing);
    free(timing);
    under_way--;
}

void timings_renew(void)
{
    grant = MOST_UNDER_WAY;
}

/* Polls one of a timing's events, for a walk through them in order. The job may be a thousand
 * launches ahead, so what is behind the last that was found `pending` in its stream is not asked.
 */
static CUresult poll_in_turn(const struct stopwatch *stopwatch, CUevent event,
                             struct stopwatch *pending)
{
    if (pending->context == stopwatch->context && pending->stream == stopwatch->stream)
        return CUDA_ERROR_NOT_READY;
    CUresult result = event_poll(stopwatch->context, event);
    if (result == CUDA_ERROR_NOT_READY)
        *pending = *stopwatch;
    return result;
}

static bool has_begun(const struct timing *timing, struct stopwatch *pending)
{
    const struct stopwatch *stopwatch = &timing->stopwatch;
    contexts_hold();
    CUresult result = poll_in_turn(stopwatch, stopwatch->start, pending);
    contexts_release();
    return result != CUDA_ERROR_NOT_READY;
}

bool timings_doubt(void)
{
    struct stopwatch pending = {0};
    struct timing *timing;
    bool any = false;
    DL_FOREACH (timings, timing) {
        if (has_begun(timing, &pending))
            any = timing->doubted = true;
    }
    return any;
}

bool timings_are_queued_in(CUstream stream)
{
    const struct timing *timing = timings;
    while (timing && timing->stopwatch.stream != stream)
        timing = timing->next;
    return timing;
}

void timings_drop(bool only_begun)
{
    struct stopwatch pending = {0};
    struct timing *timing, *next;
    first_turn = ++signals_turns;
    DL_FOREACH_SAFE (timings, timing, next) {
        timing->stopwatch.turns++;
        if (!only_begun || has_begun(timing, &pending))
            drop(timing);
    }
}

static double read_target(const void *targets, size_t index, uint64_t from, uint64_t to,
                          bool *spilled)
{
    const struct target *target = (const struct target *)targets + index;
    return model_read_seconds(target->allocation, target->use->address + from, to - from, spilled);
}

/* A block is made for its first tensor, and cut up later for smaller ones. So an operand fills its
 * block, whatever else points into that, if another of the launch fills one of the same size. */
static void match_blocks(const struct target *targets, struct operand *operands, size_t count)
{
    for (size_t i = 0; i < count && count <= MOST_MATCHED; i++) {
        const struct allocation *block = targets[i].allocation;
        if (targets[i].use->address != block->address || block->handle)
            continue;
        for (size_t j = 0; j < count && operands[i].extent < block->bytes; j++) {
            if (operands[j].extent == block->bytes && block->bytes >= LEAST_FITTED_BLOCK)
                operands[i].extent = targets[i].use->stretch.bytes = block->bytes;
        }
    }
}

static size_t find_targets(const struct timing *timing, struct target *targets,
                           struct operand *operands)
{
    size_t count = 0;
    for (size_t i = 0; i < timing->count; i++) {
        const struct allocation *allocation = uses_target(timing->pointers[i]);
        if (!allocation)
            continue;
        uint32_t epoch = model_of(allocation->device)->pace.epoch;
        struct use *use = uses_get(allocation, timing->pointers[i], timing->subject, epoch);
        if (!use)
            continue;
        uint64_t likely;
        targets[count] = (struct target){use, allocation};
        operands[count].place = i;
        uint64_t extent = uses_extent(use, allocation, epoch, &likely);
        if (habits_rereads(timing->subject))
            extent = MIN(extent, blocks_most_bytes(use, i, allocation));
        operands[count].extent = extent;
        operands[count++].is_last =
            use->address > allocation->address &&
            use->address + extent == allocation->address + allocation->bytes;
    }
    match_blocks(targets, operands, count);
    return count;
}

struct guess timings_guess(const struct use *use, const struct allocation *allocation,
                           uint32_t epoch)
{
    struct guess guess = {.passes = 1};
    guess.span = uses_extent(use, allocation, epoch, &guess.likely);
    struct estimate estimate = uses_estimate(use);
    const struct habit *habit = estimate.span ? NULL : habits_find(use->subject);
    if (estimate.span) {
        guess.span = MIN(guess.span, estimate.span);
        guess.passes = traffic_passes(estimate.traffic, guess.span);
    } else if (habit) {
        guess.span = MIN(guess.span, habit->reach);
        guess.passes = habit->passes;
    }
    return guess;
}

/* Staging has moved some of what it used, so where that was at the time is not known. */
static bool is_spoilt(const struct timing *timing, const struct target *targets,
                      const struct operand *operands, size_t count)
{
    for (size_t i = 0; i < count && timing->stopwatch.turns != signals_turns; i++) {
        if (model_is_staged(targets[i].allocation, targets[i].use->address, operands[i].extent))
            return true;
    }
    return false;
}

/* How far the operand must go to meet memory off the card that could cause this delay, or 0. */
static uint64_t reach_for_delay(const struct target *target, uint64_t extent, double delay)
{
    for (uint64_t most = 2 * extent; most <= MOST_STRETCH * extent; most *= 2) {
        uint64_t reach = index_reach(target->allocation, target->use->address, most);
        bool spilled = false;
        double seconds = reach > extent ? read_target(target, 0, extent, reach, &spilled) : 0;
        if (spilled)
            return seconds <= delay ? reach : 0;
    }
    return 0;
}

/* A time that may include faults counts once it has come twice. A stretch that gained nothing is
 * taken back. */
static void stretch_operand(const struct timing *timing, const struct target *target,
                            uint64_t extent, double delay, bool doubted)
{
    struct stretch *stretch = &target->use->stretch;
    float seconds = (float)timing->seconds, suspect = stretch->suspect;
    stretch->suspect = seconds;
    if (doubted && MIN(seconds, suspect) < SAME_TIME * MAX(seconds, suspect))
        return;
    if (stretch->seconds > 0 && seconds > SAME_TIME * stretch->seconds) {
        stretch->bytes = 0;
        return;
    }
    uint64_t reach = extent < LEAST_REREAD_BYTES ? 0 : reach_for_delay(target, extent, delay);
    if (reach)
        *stretch = (struct stretch){reach, .seconds = seconds};
}

/* A caching allocator cuts one block up in different ways within a lap, so the next pointer may lie
 * inside an operand. The rest then looks cold, and shows itself only by the time that a launch
 * takes once it is off the card. Returns whether an extent has changed. */
static bool stretch_operands(const struct timing *timing, const struct target *targets,
                             const struct operand *operands, size_t count, bool spoilt)
{
    double delay = habits_delay(timing->subject, operands, count, timing->seconds, timing->doubted);
    bool changed = false;
    for (size_t i = 0; i < count && delay > 0; i++) {
        uint64_t before = targets[i].use->stretch.bytes;
        stretch_operand(timing, &targets[i], operands[i].extent, delay, timing->doubted || spoilt);
        changed |= targets[i].use->stretch.bytes != before;
    }
    return changed;
}

/* Its staged operands were on the card, unless it was audited or they came late. That seldom
 * happens twice alike. */
static bool stretch_beside_staged(const struct timing *timing, const struct target *targets,
                                  const struct operand *operands, size_t count)
{
    struct operand on_card[MOST_MATCHED];
    bool spilled = count > MOST_MATCHED;
    double one_pass = 0;
    for (size_t i = 0; i < count && !spilled; i++) {
        const struct allocation *allocation = targets[i].allocation;
        uint64_t extent = operands[i].extent;
        bool is_staged = model_is_staged(allocation, targets[i].use->address, extent);
        on_card[i] = (struct operand){
            .extent = is_staged ? 0 : extent,
            .seconds = is_staged ? (double)extent / model_of(allocation->device)->rates.hbm
                                 : read_target(targets, i, 0, extent, &spilled)};
        one_pass += on_card[i].seconds;
    }
    if (spilled)
        return false;
    habits_note_on_card(timing->subject, timing->seconds, one_pass);
    return stretch_operands(timing, targets, on_card, count, true);
}

/* Only the managed engine's moves run beside launches. */
static enum clarity clarity_of(const struct timing *timing, const struct target *targets)
{
    if (timing->stopwatch.turns != signals_turns && targets->allocation->device->managed)
        return TIMED_CROWDED;
    return timing->doubted ? TIMED_DOUBTED : TIMED_CLEAR;
}

/* A staged operand is on the card unless one pass over it is all that the launch makes. With that
 * pass allowed for, the rest of the time is the other operands' doing. */
static void learn_beside_staged(const struct timing *timing, const struct target *targets,
                                struct operand *operands, size_t count)
{
    double seconds = timing->seconds;
    for (size_t i = 0; i < count; i++) {
        const struct allocation *allocation = targets[i].allocation;
        if (!model_is_staged(allocation, targets[i].use->address, operands[i].extent))
            continue;
        seconds -=
            UPDATE_PASSES * (double)operands[i].extent / model_of(allocation->device)->rates.link;
        operands[i] = (struct operand){0};
    }
    habits_note_staged(timing->subject, operands, count, seconds);
}

/* Returns whether it has found other extents, and so has learnt nothing else. */
static bool learn(const struct timing *timing, const struct target *targets,
                  struct operand *operands, size_t count, bool may_stretch)
{
    bool is_list = subject_is_list(timing->subject);
    bool any_spilled = (is_list ? traffic_share_out : traffic_estimate)(
        operands, count, timing->seconds, read_target, targets);
    /* Asked afterwards, since another thread may be staging even now. */
    bool spoilt = is_spoilt(timing, targets, operands, count);
    if (may_stretch && !is_list &&
        (spoilt ? stretch_beside_staged(timing, targets, operands, count)
                : !any_spilled && stretch_operands(timing, targets, operands, count, false)))
        return true;
    meter_timing(&(struct timed_launch){timing->subject, timing->pointers, timing->count, operands,
                                        count, timing->seconds, targets->allocation->device,
                                        read_target, targets, spoilt, timing->doubted});
    if (spoilt) {
        learn_beside_staged(timing, targets, operands, count);
        return false;
    }
    for (size_t i = 0; i < count && !timing->doubted; i++) {
        struct use *use = targets[i].use;
        struct estimate found = {operands[i].span, operands[i].traffic};
        if (operands[i].spilled)
            use->spilled = found;
        else if (!any_spilled || !use->resident.span)
            use->resident = found;
        use->last_spilled = operands[i].spilled;
    }
    habits_note(timing->subject, operands, count, timing->seconds, clarity_of(timing, targets),
                stage_is_on());
    return false;
}

static void note_milestone(struct timing *timing, const struct target *targets,
                           const struct operand *operands, size_t count)
{
    struct milestone milestone = {&timing->stopwatch, timing->number,
                                  .allocation = targets->allocation, .seconds = timing->seconds};
    for (size_t i = 0; i < count; i++) {
        CUdeviceptr address = targets[i].use->address;
        if (operands[i].span > milestone.operand.bytes &&
            uses_may_begin_tensor(address, targets[i].allocation)) {
            milestone.allocation = targets[i].allocation;
            milestone.operand = (struct cover){address, operands[i].span};
        }
    }
    spread_note(&milestone);
}

static void estimate(struct timing *timing)
{
    struct target *targets = calloc(timing->count, sizeof *targets);
    struct operand *operands = calloc(timing->count, sizeof *operands);
    size_t count = targets && operands ? find_targets(timing, targets, operands) : 0;
    /* Heat finds what else is slow, but a schedule takes it for cold. */
    bool may_stretch =
        !subject_is_graph(timing->subject) && (habits_rereads(timing->subject) || stage_is_on());
    if (count && learn(timing, targets, operands, count, may_stretch))
        learn(timing, targets, operands, find_targets(timing, targets, operands), false);
    if (count)
        note_milestone(timing, targets, operands, count);
    free(targets);
    free(operands);
}

/* False while the launch has not ended. Leaves `seconds` negative if its time is of no use. */
static bool poll_timing(struct timing *timing, struct stopwatch *pending)
{
    const struct stopwatch *stopwatch = &timing->stopwatch;
    double seconds;
    contexts_hold();
    CUresult result = poll_in_turn(stopwatch, stopwatch->end, pending);
    if (!result)
        result = event_seconds(stopwatch->start, stopwatch->end, &seconds);
    contexts_release();
    /* If the GPU waited for the call itself, as when it loads the kernel, that is in the time. */
    if (!result && seconds > 4e-9 * (double)stopwatch->wall)
        timing->seconds = seconds;
    return result != CUDA_ERROR_NOT_READY;
}

bool timings_collect(void)
{
    struct stopwatch pending = {0};
    struct timing *timing, *next;
    int before = under_way;
    DL_FOREACH_SAFE (timings, timing, next) {
        if (!poll_timing(timing, &pending))
            continue;
        /* It may have run, and faulted, since the events were last read. The first of its kind may
         * have waited for new memory's pages, whose events came before it. */
        timing->doubted |=
            faults_are_unread() || (faults_are_heard() && !habits_find(timing->subject));
        if (timing->seconds >= 0) {
            contexts_hold();
            index_hold();
            estimate(timing);
            index_release();
            contexts_release();
        }
        drop(timing);
    }
    return under_way < before;
}

void timings_read(void)
{
    timings_collect();
    int most = MAX(MOST_UNDER_WAY - under_way, 0);
    for (struct context *each = contexts_hold(); each; each = each->next) {
        if (!each->ending)
            context_stock(each, 2 * (size_t)most + SPARE_EVENTS);
    }
    contexts_release();
    signals_allow_timing(grant, most);
    grant = TIMINGS_PER_TICK;
}
