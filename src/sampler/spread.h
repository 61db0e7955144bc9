/* Finds the chunks that policy/idling.h would have off the card. The sampler's thread alone uses
 * this. */
#ifndef VRAMPOOL_SAMPLER_SPREAD_H
#define VRAMPOOL_SAMPLER_SPREAD_H

#include "heap/index.h"
#include "policy/idling.h"
#include "sampler/candidates.h"
#include "sampler/signals.h"

/* For each launch and copy in turn. The last gives the number of the latest. */
void spread_count(uint64_t subject);
void spread_count_copy(uint64_t bytes);
uint64_t spread_latest(void);

/* A timed launch that has ended, and its largest operand. */
struct milestone {
    struct stopwatch *stopwatch; /* whose end is taken */
    uint64_t number;
    const struct allocation *allocation;
    struct cover operand;
    double seconds;
};

/* In their order, with the index held. */
void spread_note(const struct milestone *milestone);

/* See idling_pace. */
double spread_pace(const struct device *device);

/* Returns how many of the candidates should change places now. The caller has entered the device.
 */
size_t spread_plan(struct device *device, uint64_t most_bytes, struct candidates *candidates);

#endif
