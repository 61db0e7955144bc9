/* Holds a thread to a share of one core. Pure: the caller reads the clocks. */
#ifndef VRAMPOOL_POLICY_DUTY_H
#define VRAMPOOL_POLICY_DUTY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

struct duty {
    unsigned part;   /* each nanosecond of work is paid for by this many of the wall clock's */
    uint64_t memory; /* idle time counts for this long, so a change is met at full speed */
    uint64_t paid_at;
    uint64_t deferred; /* nanoseconds of work that the next charge includes */
};

static inline void duty_charge(struct duty *duty, uint64_t worked, uint64_t now)
{
    worked += duty->deferred;
    duty->deferred = 0;
    duty->paid_at = MAX(duty->paid_at, now - MIN(now, duty->memory)) + duty->part * worked;
}

/* For work that goes on during a rest, which would otherwise keep putting off the rest's end. */
static inline void duty_defer(struct duty *duty, uint64_t worked)
{
    duty->deferred += worked;
}

static inline void duty_forgive(struct duty *duty)
{
    duty->paid_at = duty->deferred = 0;
}

static inline bool duty_allows_work(const struct duty *duty, uint64_t now)
{
    return duty->paid_at <= now;
}

#endif
