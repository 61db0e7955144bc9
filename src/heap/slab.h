/* Small allocations that the driver refused, packed into ranges of one granule. Callers have
 * entered the device. */
#ifndef VRAMPOOL_HEAP_SLAB_H
#define VRAMPOOL_HEAP_SLAB_H

#include "heap/index.h"

/* As the driver aligns its own small allocations. */
#define SMALL_ALIGNMENT 512

/* Gives the allocation its address, range and slab. */
CUresult slab_take(struct allocation *allocation, enum spill spill);
void slab_return(const struct allocation *allocation);

#endif
