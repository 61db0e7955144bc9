#include "policy/idling.h"

#include "base/tables.h"

#include <stdlib.h>
#include <sys/param.h>

/* For each launch: what a busy GPU takes between two, with events around them. */
#define TURNAROUND_SECONDS 6e-6

/* More than this for each is a pause in the program, as after it has waited for a step's result.
 * Nothing that came before can cover that. */
#define PAUSE_SECONDS 1.5e-4

/* To cover too much costs nothing but the move, and not every wait is seen. */
#define IDLE_SHARE 0.5

/* It has then been used in two laps, beside being loaded. */
#define LEAST_HEAT 2.2F

/* Heat would not undo a swap that cost less than a third. */
#define SAME_HEAT 1.06F

/* A thread is taken to need no longer for a launch. */
#define SLOWEST_LAUNCH 4e-5

/* It waits for the GPU once in a step anyway, and a first step has other stalls. So it takes this
 * many running, each within so many launches of the last, to show a sync in every layer. */
#define MOST_SYNCS 6
#define LEAST_STEP 200

#define LEAST_SAVED_PART 24

/* To wait for the last part of the entrants would put off the rest, perhaps for a lap. */
#define UNCOVERED_PART 4

/* The pace is of about the second number of launches, and fewer than the first say nothing. */
#define LEAST_PACED 128
#define MOST_PACED 2048

static void start_again(struct idling *idling)
{
    idling->has_waited = idling->was_idle = false;
    idling->pending = (struct cover){0};
}

/* The GPU cannot be idle while the thread has a lead, unless that has waited for it. */
static void watch_for_syncs(struct idling *idling, uint64_t launches, bool is_idle)
{
    idling->lead = MAX(idling->lead - (double)launches * SLOWEST_LAUNCH, 0);
    idling->sync_within -= MIN(idling->sync_within, launches);
    if (!is_idle || idling->lead == 0)
        return;
    idling->syncs = idling->sync_within ? idling->syncs + 1 : 1;
    idling->sync_within = LEAST_STEP;
    idling->lead = 0;
}

/* The queue was empty at its start. If the GPU did not wait again, the thread took at most so long.
 */
static void count_pace(struct idling *idling, struct interlude interlude, bool is_idle)
{
    double launches = (double)(interlude.launches + 1);
    double most = is_idle ? SLOWEST_LAUNCH : idling->taken / MAX(idling->launches, 1);
    double kept = idling->launches > MOST_PACED ? 0.5 : 1;
    idling->taken =
        kept * idling->taken + MIN(interlude.first + interlude.seconds, most * launches);
    idling->launches = kept * idling->launches + launches;
}

double idling_pace(const struct idling *idling)
{
    return idling->launches < LEAST_PACED ? 0 : idling->taken / idling->launches;
}

struct cover idling_follow(struct idling *idling, struct interlude before, struct cover offer,
                           double rate)
{
    double gaps = (double)(before.launches + 1), idle = before.seconds - before.busy;
    if (idle > gaps * PAUSE_SECONDS)
        start_again(idling);
    idle -= gaps * TURNAROUND_SECONDS;
    watch_for_syncs(idling, before.launches + 1, idle > TURNAROUND_SECONDS);
    idling->got_ahead |= idling->lead > 0 && idle <= 0 && !before.is_unknown;
    if (idling->was_idle && !before.is_unknown)
        count_pace(idling, before, idle > 0);
    idling->was_idle = idle > 0;
    idling->has_waited |= idle > 0;
    idling->seconds += MAX(idle, 0);
    struct cover found = idling->pending;
    if (idling->seconds < IDLE_SHARE * (double)found.bytes / rate)
        return (struct cover){0};
    idling->pending = idling->has_waited ? offer : (struct cover){0};
    idling->seconds = 0;
    return found;
}

void idling_get_ahead(struct idling *idling, double seconds)
{
    start_again(idling);
    idling->lead += seconds;
}

bool idling_keeps_syncing(const struct idling *idling)
{
    return idling->sync_within && idling->syncs >= MOST_SYNCS;
}

bool idling_is_worth(uint64_t bytes, uint64_t spilled)
{
    return bytes > spilled / LEAST_SAVED_PART;
}

static bool is_steady(const struct candidate *candidate)
{
    return !candidate->probed && !candidate->counted && candidate->heat >= LEAST_HEAT;
}

static int by_size(const void *left, const void *right)
{
    return ORDER(((const struct candidate *)left)->bytes, ((const struct candidate *)right)->bytes);
}

static int by_size_and_heat(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->bytes != b->bytes)
        return by_size(a, b);
    return is_steady(a) != is_steady(b) ? is_steady(b) - is_steady(a) : ORDER(b->heat, a->heat);
}

/* Whichever had its turn last is a pass ahead. */
static bool is_as_hot(const struct candidate *in, const struct candidate *out)
{
    return is_steady(in) && out->heat <= SAME_HEAT * in->heat + (out->idle < in->idle ? 1 : 0);
}

/* In order of size and heat. The first of each size counts those that have been taken. */
struct entrants {
    struct candidate *of;
    size_t count;
};

/* The first of the largest size, up to so many bytes, that has one left as hot as that. */
static struct candidate *find_size(struct entrants entrants, uint64_t most,
                                   const struct candidate *out)
{
    struct candidate beyond = {.bytes = most + 1};
    size_t end = lower_bound(&beyond, entrants.of, entrants.count, sizeof beyond, by_size);
    for (size_t first; end; end = first) {
        first = lower_bound(&entrants.of[end - 1], entrants.of, end, sizeof beyond, by_size);
        size_t next = first + entrants.of[first].order;
        if (next < end && is_as_hot(&entrants.of[next], out))
            return &entrants.of[first];
    }
    return NULL;
}

/* Returns the room that is left over. */
static uint64_t fill(struct entrants entrants, uint64_t room, const struct candidate *out)
{
    for (struct candidate *first; (first = find_size(entrants, room, out));) {
        first[first->order++].verdict = VERDICT_SPREAD;
        room -= first->bytes;
    }
    return room;
}

static uint64_t steady_bytes(const struct candidate *candidates, size_t count, bool resident)
{
    uint64_t bytes = 0;
    for (const struct candidate *each = candidates; each < candidates + count; each++)
        bytes += each->resident == resident && is_steady(each) ? each->bytes : 0;
    return bytes;
}

bool idling_awaits_entrants(struct idling *idling, const struct candidate *candidates, size_t count)
{
    uint64_t before = idling->entrant_bytes;
    idling->entrant_bytes = steady_bytes(candidates, count, false);
    uint64_t covers = steady_bytes(candidates, count, true);
    return idling->entrant_bytes > before &&
           idling->entrant_bytes < covers - covers / UNCOVERED_PART;
}

/* If there is too little to take their places, every part of the step gets the same share. */
static double share_to_move(const struct candidate *candidates, size_t count, uint64_t most_bytes)
{
    uint64_t covers = steady_bytes(candidates, count, true);
    uint64_t entrants = steady_bytes(candidates, count, false);
    return (double)MIN(entrants, most_bytes) / (double)MAX(covers, 1);
}

size_t idling_decide(struct candidate *candidates, size_t count, uint64_t spilled,
                     uint64_t most_bytes)
{
    size_t covers = 0, moves = 0;
    while (covers < count && candidates[covers].resident)
        covers++;
    if (covers == count)
        return 0;
    struct entrants entrants = {candidates + covers, count - covers};
    qsort(entrants.of, entrants.count, sizeof *candidates, by_size_and_heat);
    uint64_t bytes = 0, room = 0, largest = candidates[count - 1].bytes;
    double share = share_to_move(candidates, count, most_bytes), due = 0;
    for (struct candidate *out = candidates; out < candidates + covers; out++) {
        if (!is_steady(out))
            continue;
        due += share * (double)out->bytes;
        if ((double)bytes >= due || !find_size(entrants, largest, out))
            continue;
        out->verdict = VERDICT_SPREAD;
        bytes += out->bytes;
        room = fill(entrants, room + out->bytes, out);
    }
    for (struct candidate *each = candidates + count; each-- > candidates;) {
        if (each->resident && each->verdict == VERDICT_SPREAD && each->bytes <= room) {
            each->verdict = VERDICT_STAY;
            room -= each->bytes;
            bytes -= each->bytes;
        }
        moves += each->verdict == VERDICT_SPREAD;
    }
    return idling_is_worth(bytes - room, spilled) ? moves : 0;
}
