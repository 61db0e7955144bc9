#include "policy/traffic.h"

#include <sys/param.h>

/* What a timed launch takes if it touches nothing, and the least that we take it to have worked. */
#define LAUNCH_SECONDS 5e-6
#define LEAST_SECONDS 1e-6
#define FIRST_STEP 65536

/* A kernel may well run at two thirds of the peak rate without reading anything twice. */
#define INEFFICIENCY 1.5

/* One operand can be read while another is written, in the link's other direction. A launch then
 * seems this many times faster than its passes. */
#define DUPLEX 2.1

/* Returns the time for one pass over all the spans. */
static double walk(struct operand *operands, size_t count, double allowance, read_seconds read,
                   const void *state)
{
    double one_pass = 0;
    for (size_t i = 0; i < count; i++)
        operands[i] =
            (struct operand){operands[i].extent, operands[i].place, operands[i].is_last, .span = 0};
    bool more = true;
    for (uint64_t reach = FIRST_STEP; more && one_pass < allowance; reach += reach / 8) {
        more = false;
        for (size_t i = 0; i < count; i++) {
            struct operand *operand = &operands[i];
            uint64_t span = MIN(reach, operand->extent);
            if (span == operand->span)
                continue;
            double seconds = read(state, i, operand->span, span, &operand->spilled);
            operand->seconds += seconds;
            one_pass += seconds;
            operand->span = span;
            more |= span < operand->extent;
        }
    }
    return one_pass;
}

double traffic_working_seconds(double seconds)
{
    return MAX(seconds - LAUNCH_SECONDS, LEAST_SECONDS);
}

bool traffic_estimate(struct operand *operands, size_t count, double seconds, read_seconds read,
                      const void *state)
{
    seconds = traffic_working_seconds(seconds);
    /* Falling short would leave used memory looking cold, so lean the other way. */
    double one_pass = walk(operands, count, seconds * (count > 1 ? DUPLEX : 1.05), read, state);
    size_t spilled = 0;
    for (size_t i = 0; i < count; i++)
        spilled += operands[i].spilled;
    /* Time left over is the link's doing, and a small operand is as likely a cause as a large one:
     * every block of a matrix product rereads the vector. */
    bool blame_spilled = spilled && seconds > one_pass;
    for (size_t i = 0; i < count; i++) {
        struct operand *operand = &operands[i];
        double passes = blame_spilled ? 1 : seconds / one_pass;
        if (blame_spilled && operand->spilled)
            passes += (seconds - one_pass) / (double)spilled / operand->seconds;
        operand->traffic = passes * (double)operand->span;
    }
    return spilled;
}

bool traffic_share_out(struct operand *operands, size_t count, double seconds, read_seconds read,
                       const void *state)
{
    double one_pass = 0;
    bool spilled = false;
    for (struct operand *operand = operands; operand < operands + count; operand++) {
        *operand = (struct operand){operand->extent, operand->place, operand->is_last,
                                    .span = operand->extent};
        operand->seconds =
            read(state, (size_t)(operand - operands), 0, operand->span, &operand->spilled);
        one_pass += operand->seconds;
        spilled |= operand->spilled;
    }
    double passes = MIN(traffic_working_seconds(seconds) / one_pass, 1);
    for (size_t i = 0; i < count; i++)
        operands[i].traffic = passes * (double)operands[i].span;
    return spilled;
}

double traffic_passes(double traffic, uint64_t span)
{
    double passes = traffic / (double)span;
    return MIN(passes, 1 + 2 * MAX(passes - INEFFICIENCY, 0));
}

double traffic_passes_alone(double passes)
{
    return passes * DUPLEX >= 1 ? MAX(passes, 1) : passes;
}
