/* A device's chunks in the planner's terms. On the sampler's thread, which has entered the device.
 * A list lasts until the next is made. */
#ifndef VRAMPOOL_SAMPLER_CANDIDATES_H
#define VRAMPOOL_SAMPLER_CANDIDATES_H

#include "engine/engine.h"
#include "policy/idling.h"

struct candidates {
    struct candidate *of;
    size_t count;
};

/* Adds what tables or faults have shown to the heat that arguments have. */
void candidates_describe(struct candidate *candidate);

/* Those that the shortlist takes. With `only_wanted`, none comes in but what a call waits for. */
struct candidates candidates_shortlisted(struct device *device, struct shortlist *shortlist,
                                         bool only_wanted);

/* The chunks of those covers that are on the card, and then all that could take their places. */
struct candidates candidates_to_spread(struct device *device, const struct cover *covers,
                                       size_t count);

/* Those that the driver has evicted, with that verdict. */
struct candidates candidates_evicted(struct device *device);

#endif
