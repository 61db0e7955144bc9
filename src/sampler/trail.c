#include "sampler/trail.h"

#include "policy/loop.h"
#include "policy/schedule.h"
#include "sampler/blocks.h"
#include "sampler/habits.h"
#include "sampler/layouts.h"
#include "sampler/model.h"
#include "sampler/operands.h"
#include "sampler/timings.h"

#include <stdlib.h>

/* A lap may have three quarters of this many operands. */
#define MARKS 65536
#define MOST_LAUNCHES 0x7fffffU

/* A backward pass may go for hundreds of launches with none that has been seen to reread. Past so
 * many it is decoding. */
#define LONGEST_ORDERED 1024

/* For so many launches after an optimizer, it is not decoding in any case. */
#define LONGEST_TRAINING_STEP 8192

/* Scratch of several sizes comes and goes at the same addresses, so no one timing shows how far it
 * is used. A schedule that missed a part would take it for cold. */
#define SPAN_FACTOR 4
#define SPAN_SLACK (32 << 20)

/* What a launch is given is not cold, however little of it one timing says was used. */
#define LEAST_PASSES 0.0625

/* A list also has pointers left over from other launches, on which it spends less than this.
 * An optimizer has the benefit of the doubt down to half. */
#define SWEPT_PASSES 0.25

/* A launch covers about 20 million elements of a list. A concatenation takes one or two. */
#define SWEEPING_LAUNCHES 6

#define EARLIER_LAPS 2

/* A lap is erratic if this part of its operands were in none of those earlier laps. */
#define ERRATIC_PART 4
#define SEEN_WORDS 262139

static struct mark {
    CUdeviceptr address;
    uint64_t subject;
    uint32_t launch;
    uint32_t launches : 23;
    bool is_unordered : 1;
    uint32_t place : 8;
} marks[MARKS];

/* These count marks from the start of the process. */
static uint64_t first, end, rereading_end, gap;

static uint32_t launch, rereading_launch;
static bool may_reread, sweeping, is_ordered;

static struct mark *mark_at(uint64_t position)
{
    return &marks[position % MARKS];
}

static void forget_order(void)
{
    for (uint64_t at = MAX(first, rereading_end); at < end; at++)
        mark_at(at)->is_unordered = true;
}

/* An optimizer ends a step, even one in which nothing that rereads is off the card. */
void trail_launch(uint64_t subject)
{
    static uint64_t last, running;
    running = subject == last ? running + 1 : 1;
    last = subject;
    blocks_begin_launch();
    if (running == SWEEPING_LAUNCHES && subject_is_list(subject))
        habits_note_run(subject);
    bool is_list = subject_is_list(subject), sweeps = is_list && habits_sweeps(subject);
    rereading_end = sweeps && !sweeping ? end : rereading_end;
    sweeping = sweeps;
    launch++;
    may_reread = habits_rereads(subject) || (!is_list && !habits_find(subject));
    static uint32_t since_sweep = LONGEST_TRAINING_STEP;
    since_sweep = sweeps ? 0 : MIN(since_sweep + 1, LONGEST_TRAINING_STEP);
    rereading_launch =
        may_reread || since_sweep < LONGEST_TRAINING_STEP ? launch : rereading_launch;
    is_ordered = may_reread || (!is_list && launch - rereading_launch < LONGEST_ORDERED);
    if (launch - rereading_launch == LONGEST_ORDERED)
        forget_order();
}

/* Far from any launch that rereads, order means nothing. So however long decoding goes on, it
 * takes one mark for each operand, and does not push the last prefill off the trail. A sweep is
 * given a tensor until it is done with it, and the pointer may be left over for longer. */
static bool joins_last_mark(const struct use *use)
{
    const struct mark *mark = mark_at(use->marked - 1);
    if (sweeping && !may_reread)
        return use->marked > first && mark->launch + mark->launches >= launch;
    return !is_ordered && use->marked > MAX(first, rereading_end);
}

/* Most of a concatenation's list is left unfilled, and has old pointers with their low bytes
 * overwritten. What it really takes, some other launch is given too. */
void trail_operand(struct use *use, size_t place, uint32_t launches)
{
    use->is_suspect = subject_is_list(use->subject) && !sweeping;
    if (!use->marked)
        blocks_note_operand(use, place);
    if (joins_last_mark(use)) {
        struct mark *mark = mark_at(use->marked - 1);
        mark->launches = MIN(mark->launches + launches, MOST_LAUNCHES);
        return;
    }
    *mark_at(end) =
        (struct mark){use->address, use->subject, launch, launches, .place = MIN(place, UINT8_MAX)};
    use->marked = ++end;
    first = MAX(first, less_or_zero(end, MARKS));
    if (may_reread)
        rereading_end = end;
}

void trail_note_gap(void)
{
    gap = end + 1;
}

bool trail_has_gap_since(uint64_t place)
{
    return gap > place;
}

void trail_clear(void)
{
    first = end;
}

uint64_t trail_end(void)
{
    return sweeping ? end : rereading_end;
}

static const struct allocation *allocation_of(const struct mark *mark, const struct device *device)
{
    const struct allocation *allocation = index_find_pooled(mark->address);
    return allocation && allocation->device == device ? allocation : NULL;
}

/* A step is an address alone, since each batch size has its own kernels for the same weights. */
static bool find_lap(const struct device *device, uint64_t *from, uint64_t *to)
{
    uint64_t *steps = calloc(2 * (end - first) + 1, sizeof *steps);
    if (!steps)
        return false;
    uint64_t *positions = steps + (end - first);
    size_t count = 0;
    for (uint64_t at = first; at < end; at++) {
        const struct mark *mark = mark_at(at);
        bool rereads = habits_rereads(mark->subject);
        if ((rereads || (subject_is_list(mark->subject) && habits_sweeps(mark->subject))) &&
            allocation_of(mark, device)) {
            positions[count] = at;
            steps[count++] =
                rereads ? mark->address : hash_word(mark->subject, mark->address) | LOOP_SWEEP;
        }
    }
    size_t period = loop_period(steps, count);
    if (period) {
        *from = positions[count - period - 1] + 1;
        *to = positions[count - 1] + 1;
    }
    free(steps);
    return period;
}

/* So many launches, up to where the lap ends, if the trail still has them all. */
static void find_step(uint32_t launches, uint64_t *from, uint64_t to)
{
    uint64_t at = to;
    while (at > first && mark_at(to - 1)->launch - mark_at(at - 1)->launch < launches)
        at--;
    *from = at > first && at < to ? at : *from;
}

/* A caching allocator keeps small tensors in small blocks. Where sizes keep changing, as with
 * routed experts, a larger one is strewn with pointers, and what a product is given there only
 * looks small.
 */
static bool is_cut_short(const struct mark *mark, const struct allocation *block)
{
    return block->bytes > SMALL_BLOCK && !block->handle && !subject_is_list(mark->subject) &&
           !subject_is_graph(mark->subject) &&
           mark->address + LEAST_REREAD_BYTES <= block->address + block->bytes &&
           habits_passes(mark->subject, mark->place) > 1;
}

/* A kernel's habit stands for all its large operands, so that where each happened to be when it was
 * timed makes no difference between them. `most` is how far the operand could go. */
static bool describe(uint64_t at, const struct device *device, uint64_t from, struct reach *reach,
                     uint64_t *most)
{
    const struct mark *mark = mark_at(at);
    const struct allocation *allocation = allocation_of(mark, device);
    uint32_t epoch = model_of(device)->pace.epoch;
    const struct use *use =
        allocation ? uses_get(allocation, mark->address, mark->subject, epoch) : NULL;
    if (!use)
        return false;
    struct guess guess = timings_guess(use, allocation, epoch);
    if (!uses_estimate(use).span)
        guess.span = MAX(guess.span, MIN(guess.likely, habits_farthest(mark->subject)));
    bool rereads = habits_rereads(mark->subject);
    *most = MAX(SPAN_FACTOR * guess.span + SPAN_SLACK, use->stretch.bytes);
    if (rereads)
        *most = MIN(*most, blocks_most_bytes(use, mark->place, allocation));
    uint64_t bytes = MIN(uses_extent_since(use, allocation, from), *most);
    *reach = (struct reach){mark->address,        bytes,    .subject = mark->subject,
                            .place = mark->place, .at = at, .launch = mark->launch};
    bool is_large = guess.span >= LEAST_REREAD_BYTES || is_cut_short(mark, allocation);
    bool sweeps = !rereads && subject_is_list(mark->subject);
    double passes = is_large && !sweeps ? habits_passes(mark->subject, mark->place) : 1;
    reach->rereads = rereads && passes > 1;
    bool is_one = rereads || passes > 1 || (mark->launches == 1 && !mark->is_unordered);
    /* With time left over it stopped only for a pointer, which may no longer be in use. */
    if (passes == 1)
        passes =
            is_large && guess.passes >= 1 ? 1 : guess.passes * (double)guess.span / (double)bytes;
    /* What is staged cannot be timed, and its kind's last timing must not talk it out of a visit.
     */
    if (is_large && !sweeps && model_is_staged(allocation, mark->address, bytes))
        passes = traffic_passes_alone(passes);
    reach->passes = MAX(passes * mark->launches, LEAST_PASSES);
    /* A list's launches share one sweep of each tensor between them, and most are updated. */
    reach->swept =
        sweeps && is_large && reach->passes > SWEPT_PASSES / (habits_sweeps(mark->subject) ? 2 : 1);
    reach->passes = reach->swept ? UPDATE_PASSES : reach->passes;
    reach->cue = is_large && (sweeps ? reach->swept : is_one);
    return true;
}

/* An allocator need not hand out the same scratch in every lap, so what only the last few used is
 * not cold. Returns how many it has added. */
static size_t add_earlier(const struct device *device, uint64_t since, uint64_t from,
                          struct reach *reaches)
{
    size_t count = 0;
    for (uint64_t at = since; at < from; at++) {
        const struct use *use = uses_recall(mark_at(at)->address, mark_at(at)->subject);
        if (!use || use->marked != at + 1 ||
            !describe(at, device, since, &reaches[count], &(uint64_t){0}))
            continue;
        reaches[count] = (struct reach){reaches[count].address, reaches[count].bytes,
                                        .passes = MIN(reaches[count].passes, 1), .earlier = true};
        count++;
    }
    return count;
}

static size_t word_at(uint64_t at)
{
    return hash_word(mark_at(at)->subject, mark_at(at)->address) % SEEN_WORDS;
}

/* A job's first laps differ anyway. */
bool trail_is_erratic(uint64_t from, uint64_t to)
{
    uint64_t earlier = EARLIER_LAPS * (to - from), strange = 0;
    uint8_t *seen = from - first >= earlier ? calloc(SEEN_WORDS / CHAR_BIT + 1, 1) : NULL;
    if (!seen)
        return false;
    for (uint64_t at = from - earlier; at < from; at++)
        setbit(seen, word_at(at));
    for (uint64_t at = from; at < to; at++)
        strange += isclr(seen, word_at(at));
    free(seen);
    return ERRATIC_PART * strange > to - from;
}

struct reach *trail_lap(const struct device *device, uint32_t launches, size_t *count)
{
    uint64_t from = 0, to = 0;
    bool found = find_lap(device, &from, &to);
    if (found)
        find_step(launches, &from, to);
    uint64_t since = MAX(first, less_or_zero(from, EARLIER_LAPS * (to - from)));
    struct reach *lap = found ? calloc(to - since, sizeof *lap) : NULL;
    uint64_t *most = lap ? calloc(to - from, sizeof *most) : NULL;
    *count = 0;
    for (uint64_t at = from; most && at < to; at++)
        *count += describe(at, device, from, &lap[*count], &most[*count]);
    if (most) {
        operands_compare(lap, *count, most, from);
        *count += add_earlier(device, since, from, lap + *count);
    }
    free(most);
    return lap;
}
