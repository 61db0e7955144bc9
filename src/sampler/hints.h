/* What the program's hints mean to the planners. They outrank all that is measured, and give way to
 * a range that must be in HBM. */
#ifndef VRAMPOOL_SAMPLER_HINTS_H
#define VRAMPOOL_SAMPLER_HINTS_H

#include "engine/engine.h"
#include "policy/planner.h"

#define HINTED_HOT_PASSES 1e6F

/* Colder than what is never used. */
#define HINTED_COLD_PASSES (PLANNER_UNUSED_HEAT - 1e-3F)

/* After the candidate has been given its heat. */
static inline void hints_describe(struct candidate *candidate)
{
    const struct range *range = candidate->owner;
    enum hint hint = range->chunks[candidate->index].hint;
    if (hint == HINT_NONE || range->wanted)
        return;
    candidate->heat = hint == HINT_HOT ? HINTED_HOT_PASSES : HINTED_COLD_PASSES;
    candidate->probed = false;
}

#endif
