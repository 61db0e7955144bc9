/* The program's allocations: making them, and freeing them safely. Never called inside the gate. */
#ifndef VRAMPOOL_HEAP_HEAP_H
#define VRAMPOOL_HEAP_HEAP_H

#include "heap/index.h"

/* The context is the one that owns what this thread allocates. */
CUresult heap_allocate(struct context *context, uint64_t bytes, bool may_spill,
                       CUdeviceptr *address);

/* The free and total figures that the program is told. No move changes them. */
CUresult heap_memory_info(struct context *context, uint64_t *free_bytes, uint64_t *total);

/* Stops the pooled allocation at this address from moving, for hardware that will hold its physical
 * pages. Fails, with a message, unless it is all in HBM. Other addresses succeed. */
CUresult heap_fix(CUdeviceptr address, const char *why);
void heap_set_sync_memops(CUdeviceptr address, bool value);

/* Enters the device of the allocation that contains the address, and returns the allocation. Null,
 * with nothing entered, if there is none. */
struct allocation *heap_enter(CUdeviceptr address);

/* What a native allocation counts for against VRAMPOOL_HBM. */
uint64_t heap_native_bytes(const struct allocation *allocation);

#endif
