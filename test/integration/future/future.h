/* An entry point from a driver newer than the library. */
#ifndef INTEGRATION_FUTURE_H
#define INTEGRATION_FUTURE_H

#include <stdint.h>

#define FUTURE_NAME "cuFutureLaunch"

/* More integers and more floats than there are registers for, so both kinds reach the stack. */
#define FUTURE_PARAMETERS                                                                          \
    int64_t a, double b, int c, float d, int64_t e, double f, int64_t g, double h, int64_t i,      \
        double j, int64_t k, double l, int64_t m, double n, int64_t o, double p, float q,          \
        double r, double *seen
#define FUTURE_ARGUMENTS                                                                           \
    1, 2.5, 3, 4.5F, 5, 6.5, 7, 8.5, 9, 10.5, 11, 12.5, 13, 14.5, 15, 16.5, 17.5F, 18.5

enum {
    FUTURE_VALUES = 18,
    FUTURE_RESULT = 777
};

/* Copies its other arguments to `seen`, and returns FUTURE_RESULT. */
int cuFutureLaunch(FUTURE_PARAMETERS);

/* In a plugin that imports it: calls it with FUTURE_ARGUMENTS. */
int future_plugin_call(double *seen);

#endif
