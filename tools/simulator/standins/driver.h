/* How every stand-in reaches the driver. It goes the way NVIDIA's libraries go, so that an
 * interposer is tested on their route: dlopen, one dlsym, and cuGetProcAddress for the rest.
 * Nothing happens before the first call, as the stand-ins are preloaded into shells too. */
#ifndef STANDINS_DRIVER_H
#define STANDINS_DRIVER_H

#include <cuda.h>
#include <stdatomic.h>

#pragma GCC visibility push(hidden)

#define STANDIN_CUDA_VERSION 13000
#define STANDIN_MAX_DEVICES 64

typedef void (*driver_entry)(void);

/* Calls a driver function, looked up once for each place that calls it. `text` is the name before
 * cuda.h's macros add a version to it. */
#define DRIVER_CALL(text, name, ...)                                                               \
    __extension__({                                                                                \
        static _Atomic driver_entry slot;                                                          \
        ((__typeof__(&(name)))driver_find(text, &slot))(__VA_ARGS__);                              \
    })
#define DRIVER(name, ...) DRIVER_CALL(#name, name, __VA_ARGS__)

/* Never null: what the driver lacks becomes a function that fails, after a message. */
driver_entry driver_find(const char *name, _Atomic driver_entry *slot);

CUresult driver_lookup(const char *name, int version, cuuint64_t flags, void **address,
                       CUdriverProcAddressQueryResult *status);

/* First charges for the program's own time, which no interposer sees as part of the call. */
CUresult driver_launch(CUfunction function, const unsigned grid[3], const unsigned block[3],
                       unsigned shared, CUstream stream, void **arguments);

/* Makes the device's primary context current on this thread, creating it at first use. */
CUresult driver_select(int device);

/* Gives this thread a context, the first device's, unless it has one. */
CUresult driver_enter(void);

/* The device of this thread's context, or the first. Creates no context. */
CUresult driver_device(int *device);

/* Says on stderr that the simulator lacks something which the program asked for. */
void standin_lacks(const char *what);

#pragma GCC visibility pop

/* Defines a function that only fails: Python binds every symbol that a library imports on load. */
#define STANDIN_ABSENT(name, error)                                                                \
    int name(void)                                                                                 \
    {                                                                                              \
        standin_lacks(#name);                                                                      \
        return error;                                                                              \
    }

#endif
