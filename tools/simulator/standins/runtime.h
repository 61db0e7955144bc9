/* What the files of the runtime's stand-in share. The runtime's handles are the driver's, and its
 * error codes, flags and attribute numbers have the driver's values, so most calls only forward. */
#ifndef STANDINS_RUNTIME_H
#define STANDINS_RUNTIME_H

#include "driver.h"

#include <cuda_runtime_api.h>

#pragma GCC visibility push(hidden)

/* Turns a driver's result into the runtime's, and keeps a failure for cudaGetLastError. */
cudaError_t runtime_result(CUresult result);

#pragma GCC visibility pop

#define FORWARD_AFTER(preparation, call)                                                           \
    __extension__({                                                                                \
        CUresult prepared = (preparation);                                                         \
        runtime_result(prepared == CUDA_SUCCESS ? (call) : prepared);                              \
    })

/* Forward to a driver function that needs a context, or to one that must not create any. */
#define FORWARD(name, ...) FORWARD_AFTER(driver_enter(), DRIVER_CALL(#name, name, __VA_ARGS__))
#define FORWARD_QUERY(name, ...)                                                                   \
    FORWARD_AFTER(DRIVER(cuInit, 0), DRIVER_CALL(#name, name, __VA_ARGS__))

#endif
