/* The card's own memory. */
#ifndef VRAMPOOL_TIERS_HBM_H
#define VRAMPOOL_TIERS_HBM_H

#include "tiers/tier.h"

extern const struct tier_operations hbm_tier;

/* What VRAMPOOL_HBM still allows. */
uint64_t hbm_allowance(const struct device *device);

/* How much must leave the card to give the driver its headroom back. */
uint64_t hbm_deficit(const struct device *device);

/* Whether a small allocation may have part of that headroom, which the sampler will then restore.
 */
bool hbm_can_lend(struct device *device, uint64_t bytes);

#endif
