#include "policy/traffic.h"

#include <stdbool.h>
#include <sys/param.h>

/* What a timed launch takes if it touches nothing, and the least that we take it to have worked. */
#define LAUNCH_SECONDS 5e-6
#define LEAST_SECONDS 1e-6
#define FIRST_STEP 65536

/* A kernel may well run at two thirds of the peak rate without reading anything twice. */
#define INEFFICIENCY 1.5

void traffic_estimate(struct operand *operands, size_t count, double seconds, read_seconds read,
                      const void *state)
{
    seconds = MAX(seconds - LAUNCH_SECONDS, LEAST_SECONDS);
    /* Falling short would leave used memory looking cold, so lean the other way. One operand can be
     * read while another is written, in the link's other direction. */
    double allowance = seconds * (count > 1 ? 2.1 : 1.05);
    double one_pass = 0;
    for (size_t i = 0; i < count; i++)
        operands[i].span = 0;
    bool more = true;
    for (uint64_t reach = FIRST_STEP; more && one_pass < allowance; reach += reach / 8) {
        more = false;
        for (size_t i = 0; i < count; i++) {
            struct operand *operand = &operands[i];
            uint64_t span = MIN(reach, operand->extent);
            if (span > operand->span)
                one_pass += read(state, i, operand->span, span);
            operand->span = span;
            more |= span < operand->extent;
        }
    }
    for (size_t i = 0; i < count; i++)
        operands[i].traffic = one_pass > 0 ? (double)operands[i].span * seconds / one_pass : 0;
}

double traffic_passes(double traffic, uint64_t span)
{
    double passes = traffic / (double)span;
    return passes > 1 ? MAX(1, passes / INEFFICIENCY) : passes;
}
