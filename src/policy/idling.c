#include "policy/idling.h"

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

/* Within a loop, heat depends on whose turn came last. */
#define SAME_HEAT 1.4F

#define LEAST_SAVED_PART 24

struct cover idling_follow(struct idling *idling, struct interlude before, struct cover offer,
                           double rate)
{
    double gaps = (double)(before.launches + 1), idle = before.seconds - before.busy;
    if (idle > gaps * PAUSE_SECONDS)
        *idling = (struct idling){0};
    idle -= gaps * TURNAROUND_SECONDS;
    idling->has_waited |= idle > 0;
    idling->seconds += MAX(idle, 0);
    struct cover found = idling->pending;
    if (idling->seconds < IDLE_SHARE * (double)found.bytes / rate)
        return (struct cover){0};
    idling->pending = idling->has_waited ? offer : (struct cover){0};
    idling->seconds = 0;
    return found;
}

bool idling_is_worth(uint64_t bytes, uint64_t spilled)
{
    return bytes > spilled / LEAST_SAVED_PART;
}

static bool is_steady(const struct candidate *candidate)
{
    return !candidate->probed && !candidate->counted && candidate->heat >= LEAST_HEAT;
}

static bool can_replace(const struct candidate *in, const struct candidate *out)
{
    return !in->resident && in->verdict == VERDICT_STAY && in->bytes == out->bytes &&
           is_steady(in) && out->heat <= SAME_HEAT * in->heat;
}

/* If there is too little to take their places, every part of the step gets the same share. */
static double share_to_move(const struct candidate *candidates, size_t count, uint64_t most_bytes)
{
    uint64_t bytes[2] = {0};
    for (const struct candidate *each = candidates; each < candidates + count; each++)
        bytes[each->resident] += is_steady(each) ? each->bytes : 0;
    return (double)MIN(bytes[false], most_bytes) / (double)MAX(bytes[true], 1);
}

size_t idling_decide(struct candidate *candidates, size_t count, uint64_t spilled,
                     uint64_t most_bytes)
{
    struct candidate *end = candidates + count, *untaken = end;
    size_t moves = 0;
    uint64_t bytes = 0;
    double share = share_to_move(candidates, count, most_bytes), due = 0;
    for (struct candidate *out = candidates; out < end; out++) {
        if (!out->resident || !is_steady(out))
            continue;
        due += share * (double)out->bytes;
        if ((double)bytes >= due)
            continue;
        struct candidate *in = untaken;
        while (in > candidates && !can_replace(in - 1, out))
            in--;
        if (in-- == candidates)
            continue;
        in->verdict = out->verdict = VERDICT_SPREAD;
        untaken -= in + 1 == untaken;
        moves += 2;
        bytes += out->bytes;
    }
    return idling_is_worth(bytes, spilled) ? moves : 0;
}
