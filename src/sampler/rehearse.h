/* Deciding whether to stage a device's loop, and putting its chunks where the schedule wants them.
 * On the sampler's thread, which has entered the device. */
#ifndef VRAMPOOL_SAMPLER_REHEARSE_H
#define VRAMPOOL_SAMPLER_REHEARSE_H

#include "tiers/device.h"

/* Returns whether placement has changed. If `urgent`, staging gives way to the planner for this
 * round. */
bool rehearse_device(struct device *device, bool urgent);

/* Whether the options and the job leave room for any schedule. */
bool rehearse_is_allowed(const struct device *device);

/* Whether there is a schedule, and reviews have yet to agree with it for a lap or two. */
bool rehearse_is_learning(const struct device *device);

/* What decides where the device's chunks are. */
enum say {
    SAY_HEAT,
    SAY_FIXED,  /* a fixed resident set, until faults show work that it misses */
    SAY_STAGING /* a schedule alone, whether or not it stages */
};

enum say rehearse_say(const struct device *device);
bool rehearse_allows_spreading(const struct device *device);

#endif
