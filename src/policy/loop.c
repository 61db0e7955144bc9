#include "policy/loop.h"

#include "base/tables.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

/* The distances of so many of the last steps are tried as periods. Those may be an inner loop's, so
 * ever fewer are tried from further back, while that is within this part of their lap. */
#define CANDIDATES 64
#define LATEST_PART 4

/* In a first lap each layer's scratch recurs, and its weights are new. So once there have been this
 * many laps of a period, at most this part of the last may be new. */
#define SETTLED_LAPS 3
#define NEW_PART 8

#define LATEST_STEPS 31

/* The lap before had at most this many steps for each of this one's. */
#define MOST_DRIFT 4

/* Two laps may differ in length by this part. */
#define SLACK_PART 8

/* The part of a lap that must have recurred. */
#define RECURRING_PART 3

static bool same(const uint64_t *steps, size_t a, size_t b, size_t length)
{
    return !memcmp(&steps[a + 1 - length], &steps[b + 1 - length], length * sizeof *steps);
}

/* Where a run of this length has ended before, writes how long ago. */
static bool measure(const uint64_t *steps, size_t count, size_t length, uint32_t *distances)
{
    size_t slots = 2 * count;
    uint32_t *latest = calloc(slots, sizeof *latest); /* from 1 */
    if (!latest)
        return false;
    for (size_t i = length - 1; i < count; i++) {
        size_t slot = hash_words(&steps[i + 1 - length], length * sizeof *steps) % slots;
        while (latest[slot] && !same(steps, latest[slot] - 1, i, length))
            slot = (slot + 1) % slots;
        if (latest[slot])
            distances[i] = (uint32_t)i + 1 - latest[slot];
        latest[slot] = (uint32_t)i + 1;
    }
    free(latest);
    return true;
}

static bool is_near(size_t distance, size_t period)
{
    return MAX(distance, period) - MIN(distance, period) <= period / SLACK_PART;
}

/* The steps of the last lap that recur at this period, or 0 if too few do. Those that recur sooner,
 * such as scratch, count neither way. */
static size_t support(const uint32_t *distances, size_t count, size_t period)
{
    size_t recurring = 0, others = 0, new = 0;
    for (size_t i = count - period; i < count; i++) {
        if (is_near(distances[i], period))
            recurring++;
        else
            others += !distances[i] || distances[i] > period;
        new += !distances[i];
    }
    if (count >= SETTLED_LAPS * period && new *NEW_PART > period)
        return 0;
    return recurring * RECURRING_PART >= recurring + others ? recurring : 0;
}

static int by_size(const void *left, const void *right)
{
    return ORDER(*(const uint32_t *)left, *(const uint32_t *)right);
}

/* From one of the latest steps, which are listed backwards, on to the last that recurs in order. */
static size_t follow_drift(const uint32_t *distances, const size_t *latest, size_t from)
{
    size_t at = latest[from];
    while (from--) {
        size_t next = latest[from], was = at - distances[at], next_was = next - distances[next];
        at = next_was > was && next_was - was <= MOST_DRIFT * (next - at) ? next : at;
    }
    return distances[at];
}

/* The lap before may have had other steps too, or gaps. Only the distance of the latest steps spans
 * the last lap and nothing else. It keeps changing if every layer had more steps then, or fewer, as
 * when the first lap's scratch has been freed. */
static size_t last_lap(const uint32_t *distances, size_t count, size_t period)
{
    size_t latest[LATEST_STEPS], found = 0, agreeing = 0, from = 0;
    uint32_t sorted[LATEST_STEPS];
    for (size_t i = count; i-- > count - period && found < LATEST_STEPS;) {
        if (3 * (size_t)distances[i] >= 2 * period && 2 * (size_t)distances[i] <= 3 * period) {
            latest[found] = i;
            sorted[found++] = distances[i];
        }
    }
    if (!found)
        return period;
    qsort(sorted, found, sizeof *sorted, by_size);
    for (size_t i = found; i--;) {
        agreeing += distances[latest[i]] == sorted[found / 2];
        from = distances[latest[i]] == sorted[found / 2] ? i : from;
    }
    return 2 * agreeing > found ? sorted[found / 2] : follow_drift(distances, latest, from);
}

/* Gradients may accumulate over several laps. A schedule for one would take the optimizer's state
 * for cold. */
static size_t with_optimizer(const uint64_t *steps, size_t count, size_t period)
{
    size_t starts[2], found = 0, start = 0;
    for (size_t i = count; i-- && found < 2;) {
        if (steps[i] & LOOP_SWEEP) {
            start = i;
        } else if (start > i + period / 2) {
            starts[found++] = start;
            start = 0;
        }
    }
    size_t length = found == 2 ? starts[0] - starts[1] : 0;
    bool is_outer = length > period + period / SLACK_PART;
    return is_outer && count - starts[0] <= length + length / SLACK_PART ? length : period;
}

size_t loop_period(const uint64_t *steps, size_t count)
{
    uint32_t *distances = count ? calloc(count, sizeof *distances) : NULL;
    size_t best = 0, most = 0;
    /* The step before tells a backward pass from a forward one over the same data. */
    bool measured =
        distances && measure(steps, count, 1, distances) && measure(steps, count, 2, distances);
    for (size_t back = 1; measured && back <= count; back += back / CANDIDATES + 1) {
        size_t period = distances[count - back];
        if (period <= most || is_near(period, best) ||
            (back > CANDIDATES && back > period / LATEST_PART))
            continue;
        size_t recurring = support(distances, count, period);
        if (recurring > most) {
            best = period;
            most = recurring;
        }
    }
    best = best ? with_optimizer(steps, count, last_lap(distances, count, best)) : 0;
    free(distances);
    return best;
}
