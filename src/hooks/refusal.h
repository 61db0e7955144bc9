/* When to pass a shortage on. Caching allocators give their unused memory back only when an
 * allocation fails, and then try again. If we never failed, that dead memory would spill. */
#ifndef VRAMPOOL_HOOKS_REFUSAL_H
#define VRAMPOOL_HOOKS_REFUSAL_H

#include "tiers/device.h"

/* Asked when the card cannot hold an allocation. If it says yes, the caller must fail. */
bool refusal_is_due(const struct device *device, uint64_t bytes);

/* After every allocation that succeeds. */
void refusal_settle(const struct device *device);

#endif
