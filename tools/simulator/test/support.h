/* For tests of what only the simulator does. Criterion gives each its own process. */
#ifndef CUDASIM_TEST_SUPPORT_H
#define CUDASIM_TEST_SUPPORT_H

#include <criterion/criterion.h>
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define CHUNK (2 * MIB)

#define GIVES(call, wanted)                                                                        \
    do {                                                                                           \
        CUresult given = (call);                                                                   \
        cr_assert_eq(given, wanted, "%s gave %d", #call, given);                                   \
    } while (0)
#define OK(call) GIVES(call, CUDA_SUCCESS)

extern CUcontext context;
extern CUmodule module;
extern CUstream stream; /* non-blocking */

/* Opens device 0. Unless the test has set a delay, work runs only when it is waited for. */
void open_card(void);
CUstream new_stream(void);
CUdeviceptr allocate(size_t bytes);
size_t free_bytes(void);

CUdeviceptr reserve(size_t bytes);
/* Maps a new chunk that device 0 can reach. The mapping holds its only reference. */
void back(CUdeviceptr address, size_t bytes, CUmemLocationType type);
CUdeviceptr backed(size_t bytes, CUmemLocationType type);

/* fill, add or add_indirect. */
void launch(const char *kernel, CUdeviceptr address, size_t bytes, uint64_t value, CUstream on);
uint64_t sum(CUdeviceptr address, size_t bytes, unsigned passes);

CUevent record(CUstream on);
/* Model seconds from `start` to the end of what is now in the stream. */
double seconds_since(CUevent start, CUstream on);

#endif
