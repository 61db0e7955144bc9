/* A kernel with a name and a parameter layout but no code. The simulator computes nothing for it;
 * what matters is that its arguments reach the driver as they would on a GPU. */
#ifndef STANDINS_KERNEL_H
#define STANDINS_KERNEL_H

#include "driver.h"

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define KERNEL_MAX_PARAMETERS 256

struct kernel_layout {
    unsigned count;
    struct {
        uint16_t offset;
        uint16_t size;
    } parameters[KERNEL_MAX_PARAMETERS];
};

struct kernel {
    const char *name;
    bool (*describe)(const struct kernel *kernel, struct kernel_layout *layout);
    const void *fatbin;    /* for `describe` */
    CUfunction *functions; /* by device, from the first use */
};

/* The kernel in this thread's context, loaded at first use as the runtime's lazy loading does. */
CUresult kernel_function(struct kernel *kernel, CUfunction *function);

/* A `describe` for kernels that nvcc compiled: reads the layout from the fat binary. */
bool fatbin_describe(const struct kernel *kernel, struct kernel_layout *layout);

#pragma GCC visibility pop

#endif
