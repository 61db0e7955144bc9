/* Staging under the managed engine: prefetches that run beside the program's kernels, and that
 * nobody waits for here. Callers have entered the device.
 *
 * A chunk may come in as a copy, marked read-mostly, so that it leaves without crossing the link.
 * That is only a guess: the driver turns a copy that is written into the only one. */
#ifndef VRAMPOOL_ENGINE_AHEAD_H
#define VRAMPOOL_ENGINE_AHEAD_H

#include "engine/engine.h"

/* Events of the device's context, which only our own streams ever record. */
struct transit {
    CUevent dropping, dropped; /* around the copies' leaving */
    CUevent left, arrived;
    uint64_t copies_bytes;
    uint64_t sent_in; /* the device's, with this one */
    uint64_t ticket;  /* the courier's, for the recording of them all */
};

bool ahead_prepare(struct context *context, struct transit *transit);

/* Gives the courier those of the moves that it can. What leaves must be out of use by the time that
 * it gets to them, since a copy is dropped at once. `hasty` says that some of it may still be on
 * its way in. */
void ahead_exchange(struct device *device, struct move *moves, size_t count, bool hasty,
                    struct transit *transit);

/* Once a launch that waited for it has ended. */
void ahead_note_arrival(struct device *device, const struct transit *transit);

/* Once they have left: whether the copies took so long about it that they had been written. */
bool ahead_found_written(const struct transit *transit, double link_rate);

/* Turns the device's copies into ordinary resident chunks, as its other moves expect. */
void ahead_settle(struct device *device);

#endif
