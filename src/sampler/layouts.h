/* Finding the pointers among a kernel's arguments. */
#ifndef VRAMPOOL_SAMPLER_LAYOUTS_H
#define VRAMPOOL_SAMPLER_LAYOUTS_H

#include "driver/kernel.h"

#define LAYOUT_CACHE_SLOTS 256

/* One thread's recent kernels. Zero is empty. */
struct layout_cache {
    uint64_t generation;
    struct cached_layout {
        CUfunction function;
        uint8_t count;
        uint8_t words[55]; /* in each parameter; longer lists are not cached */
    } slots[LAYOUT_CACHE_SLOTS];
};

/* Writes the arguments' distinct words that may point into pooled memory, and returns how many. The
 * cache may be null. */
size_t layouts_scan(struct layout_cache *cache, const struct kernel_call *call, uint64_t *pointers,
                    size_t capacity);

/* After code is unloaded, since its handles may be used again for other kernels. */
void layouts_forget(void);

#endif
