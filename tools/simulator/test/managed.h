/* For tests of managed memory and of the tools device. */
#ifndef CUDASIM_TEST_MANAGED_H
#define CUDASIM_TEST_MANAGED_H

#include "../uvm/abi.h"
#include "support.h"

#define BLOCK CHUNK
#define PAGE ((size_t)64 << 10)
#define TOOLS_DEVICE "/dev/nvidia-uvm-tools"
#define CPU CU_DEVICE_CPU
#define ADVISE(address, bytes, advice, device)                                                     \
    OK(cuMemAdvise(address, bytes, CU_MEM_ADVISE_##advice, location_of(device)))

CUmemLocation location_of(int device);
CUdeviceptr managed(size_t bytes);
/* Waits for it. */
void prefetch(CUdeviceptr address, size_t bytes, int device);

/* Zeroed and page-aligned. */
void *pages(size_t bytes);
/* The process's nth descriptor of /dev/nvidia-uvm, or -1. */
uint32_t uvm_descriptor(int nth);

struct watch {
    int fd;
    uint32_t entries;
    uint8_t *queue;
    struct control *control;
};

/* A tracker's request as 16 words, with 1 in words 12 and 13, which suits every driver. */
union init {
    uint32_t words[16];
    uint64_t fields[8];
};

union init init_request(const struct watch *watch);
struct watch watch_new(uint32_t entries);
/* With every event or counter enabled. */
struct watch watch_start(uint32_t entries);
/* Returns the status. */
uint32_t watch_mask(const struct watch *watch, unsigned long request, uint64_t mask);

/* Opens a card of that many blocks, and one more for sum()'s result, and watches its events. */
void open_watched(int blocks);

struct seen {
    size_t faults, cpu_faults;
    size_t in, out, prefetched, evicted, mapped, pinned; /* bytes */
    CUdeviceptr first_evicted;
};

/* The events since the last call, once the stream is idle. */
struct seen seen(void);

#endif
