/* The kernels that the null driver describes, and how the job fills their parameters. */
#ifndef BENCH_NULL_KERNELS_H
#define BENCH_NULL_KERNELS_H

#include <stddef.h>

enum {
    NULL_KERNEL_MAX_WORDS = 512
};

/* Several parameters are a word each; a lone one is a struct passed by value. */
static const struct null_kernel {
    const char *name;
    size_t parameters;
    size_t parameter_bytes;
    size_t pointers;
} null_kernels[] = {
    {"elementwise", 4, 8, 3},
    {"attention", 1, 500, 8},
    {"optimizer", 1, 4096, 144}, /* a list of 36 tensors, each with its gradient and two moments */
};

#endif
