/* The least of a client of /dev/nvidia-uvm-tools. */
#ifndef CONFORMANCE_TRACKER_H
#define CONFORMANCE_TRACKER_H

#include "probe.h"

struct tally {
    uint64_t faults, batches, dropped;
    uint64_t in, out, evicted, mapped; /* bytes */
    CUdeviceptr first_evicted;
};

/* Follows this process's events from now on, or skips the case. */
void tracker_start(void);

/* Waits for probe_stream, and adds up the events since the last call that lie in the range. */
struct tally tracker_tally(CUdeviceptr start, size_t bytes);

#endif
