/* The sampler's thread, which makes every move. It starts when there is first something to do, and
 * sleeps whenever nothing is spilled or waiting to be released. */
#ifndef VRAMPOOL_SAMPLER_SAMPLER_H
#define VRAMPOOL_SAMPLER_SAMPLER_H

#include "tiers/device.h"

/* After any change to the device's allocations. */
void sampler_notice(struct device *device);

/* After a spill: if the driver is left with too little of the card, waits for one round of moves.
 * The program's next call may be one that loads a kernel. */
void sampler_await_headroom(struct device *device);

/* At exit, before the driver shuts down. Waits for the round in progress. */
void sampler_stop(void);

#endif
