/* Timed launches, from their signal until their events give an estimate for each pointer. The
 * sampler's thread alone uses this. */
#ifndef VRAMPOOL_SAMPLER_TIMINGS_H
#define VRAMPOOL_SAMPLER_TIMINGS_H

#include "sampler/signals.h"

/* Takes over the signal's stopwatch. */
void timings_add(const struct signal *signal, const uint64_t *pointers, size_t count);

/* Reads those that have ended, and lets more launches be timed. Takes the index. */
void timings_read(void);

/* What the kernel or graph did when it was last timed, with whatever pointers. */
struct habit {
    uint64_t reach; /* UINT64_MAX if it got to the end of every operand */
    double passes;
};

/* Null if it has not been timed. */
const struct habit *timings_habit(uint64_t subject);

/* Drops them all. A time says nothing once the memory that it was spent on has moved. */
void timings_drop(void);

#endif
