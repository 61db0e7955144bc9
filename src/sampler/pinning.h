/* Pinning host memory ahead of need. Pinning takes about as long as filling the memory from a file,
 * so a model that overflows loads much sooner if the two go on at once. */
#ifndef VRAMPOOL_SAMPLER_PINNING_H
#define VRAMPOOL_SAMPLER_PINNING_H

#include "tiers/device.h"

/* After an allocation has spilled: leaves the host tier with the spare handles that another like
 * it, or like those just before it, would take. They are within the budget, any allocation can have
 * their room, and unused ones go as all spares do. It pins outside the device. */
void pinning_run_ahead(struct device *device);

/* Round an allocation that spills. It counts on the budget's room, and cannot take another
 * device's spares once it has begun, so none are added meanwhile. */
void pinning_favour(const struct device *device);
void pinning_end_favour(const struct device *device);

/* For good, after the handle that is under way. */
void pinning_stop(void);

#endif
