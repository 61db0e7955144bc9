/* Where a loop leaves the GPU and the link idle, waiting for its thread. Pure: no CUDA, clock or
 * lock.
 *
 * A framework takes longer to submit a decoding step's launches than they take in HBM. Over a
 * stretch of resident layers the GPU waits for it, and over the spilled ones it waits for the GPU.
 * If resident data that comes just before such a wait changes places with spilled data, the thread
 * gets ahead while that is read, and as many bytes cross the link as before. */
#ifndef VRAMPOOL_POLICY_IDLING_H
#define VRAMPOOL_POLICY_IDLING_H

#include "policy/planner.h"

/* Some bytes of an operand, all on the card. */
struct cover {
    uint64_t address, bytes;
};

/* Zero at first. */
struct idling {
    bool has_waited;        /* the GPU, so that its queue is known to be short */
    bool was_idle;          /* just before the last timed launch */
    struct cover pending;   /* the first since the last that was worth its place */
    double seconds;         /* for which the GPU has been idle since */
    double lead;            /* that the thread should have by now */
    uint64_t sync_within;   /* launches, for a sync to follow the last one too closely */
    unsigned syncs;         /* that have done so, running */
    double taken, launches; /* by the thread, lately, while the queue was short */
    uint64_t entrant_bytes; /* that were hot enough, when a plan was last asked for */
    bool got_ahead;         /* the thread, while something was read off the card */
};

/* From the end of one timed launch to the start of the next in its stream. */
struct interlude {
    double seconds;
    uint64_t launches; /* in between */
    double busy;       /* that those are thought to take */
    bool is_unknown;   /* but for its launches, so it has no seconds */
    double first;      /* the seconds of the launch before it */
};

/* Takes each timed launch in order, with what it offers, if anything. Returns an earlier offer
 * whose reading at `rate` the GPU has now idled long enough for, or else no bytes. */
struct cover idling_follow(struct idling *idling, struct interlude before, struct cover offer,
                           double rate);

/* After that, if the launch reads off the card for so long. */
void idling_get_ahead(struct idling *idling, double seconds);

/* Whether the thread waits for the GPU so often that it could never stay ahead. */
bool idling_keeps_syncing(const struct idling *idling);

/* The seconds that the thread takes for a launch, as far as the GPU has had to wait for it. */
double idling_pace(const struct idling *idling);

/* Whether covers of so many bytes would save enough of the time that the spilled ones take. */
bool idling_is_worth(uint64_t bytes, uint64_t spilled);

/* Whether too few of the spilled candidates are hot enough, but more than last time. The lap is
 * then part of the way through them, and a plan would have to be finished two laps later. */
bool idling_awaits_entrants(struct idling *idling, const struct candidate *candidates,
                            size_t count);

/* Takes such covers in order, and then spilled candidates, which it reorders. Fills the covers'
 * room with ones that are as hot, gives those their verdict, and returns how many move. It is 0,
 * whatever the verdicts, if so few are not worth it. */
size_t idling_decide(struct candidate *candidates, size_t count, uint64_t spilled,
                     uint64_t most_bytes);

#endif
