/* What a launch's duration says about the memory behind its pointers. Pure: no CUDA, clock or lock.
 *
 * A pointer gives a start and no length. We suppose that a kernel walks all its operands in step.
 * If its time runs out first, it reached only that far; if time is left over, it read them again.
 */
#ifndef VRAMPOOL_POLICY_TRAFFIC_H
#define VRAMPOOL_POLICY_TRAFFIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct operand {
    uint64_t extent; /* the most that it can reach */
    size_t place;    /* among the launch's pointers */
    bool is_last;    /* of several in its block, so that its extent includes what is left over */

    /* Written by traffic_estimate. */
    uint64_t span;
    double traffic; /* bytes moved, over the span */
    double seconds; /* for one pass */
    bool spilled;   /* in part */
};

/* The time to read bytes [from, to) of an operand once, where they live now. Sets `spilled` if any
 * of them is off the card. */
typedef double (*read_seconds)(const void *state, size_t operand, uint64_t from, uint64_t to,
                               bool *spilled);

/* A timed launch's seconds, less what one that touches nothing takes. */
double traffic_working_seconds(double seconds);

/* Returns whether any operand was spilled. If so, the time says little about the others. */
bool traffic_estimate(struct operand *operands, size_t count, double seconds, read_seconds read,
                      const void *state);

/* Likewise, for a launch that works on an unknown stretch of its operands. Each gets the same part
 * of one pass, so that over the launches that sweep it, it comes to about one. */
bool traffic_share_out(struct operand *operands, size_t count, double seconds, read_seconds read,
                       const void *state);

/* The passes that traffic over a span counts for. */
double traffic_passes(double traffic, uint64_t span);

/* What an operand with so many would cost if it alone were off the card. */
double traffic_passes_alone(double passes);

#endif
