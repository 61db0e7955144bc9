/* Released handles that wait to be used again. A zeroed struct is an empty store. Any thread
 * may call these. */
#ifndef VRAMPOOL_TIERS_SPARES_H
#define VRAMPOOL_TIERS_SPARES_H

#include "driver/memory.h"

struct spares {
    _Atomic uint64_t bytes;
    struct shelf *shelves;
    struct forbidden *forbidden;
};

/* False if the handle must be given back instead. */
bool spares_keep(struct spares *store, uint64_t bytes, memory_handle handle);

/* The newest of this size. */
bool spares_take(struct spares *store, uint64_t bytes, memory_handle *handle);

size_t spares_count(struct spares *store, uint64_t bytes);

/* Any that was kept before this time. */
bool spares_take_older(struct spares *store, uint64_t before, uint64_t *bytes,
                       memory_handle *handle);

/* The handle will not be kept at its next release. False if memory is short. */
bool spares_forbid(struct spares *store, memory_handle handle);

#endif
