/* The wall clock, which serves deadlines and idleness only. Times are in nanoseconds. */
#ifndef VRAMPOOL_BASE_DEADLINE_H
#define VRAMPOOL_BASE_DEADLINE_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define DEADLINE_NEVER UINT64_MAX

/* For queued work, when a call fails unless that ends. A full stream of launches that reread host
 * memory can take a minute. */
#define PATIENCE_BEFORE_FAILING (120 * SECOND)

/* For a thread of ours to stop. */
#define PATIENCE_AT_EXIT (2 * SECOND)

static inline uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t wall_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

/* The processor time that this thread has used. */
static inline uint64_t thread_time(void)
{
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

static inline struct timespec wall_timespec(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SECOND), .tv_nsec = (long)(time % SECOND)};
}

/* A wait spins for this long, and then sleeps. */
#define DEADLINE_SPIN (1280 * MICROSECOND)

/* One pause of a polling loop that began at `since`, or false once the deadline has passed. Pauses
 * are a small share of the wait so far, so a short wait ends promptly and a long one costs no CPU.
 */
static inline bool deadline_pause(uint64_t since, uint64_t deadline)
{
    uint64_t now = wall_now();
    if (now >= deadline)
        return false;
    uint64_t pause = (now - since) / 64;
    if (now - since < DEADLINE_SPIN) {
        sched_yield();
        return true;
    }
    struct timespec length = wall_timespec(pause < MILLISECOND ? pause : MILLISECOND);
    nanosleep(&length, NULL);
    return true;
}

#endif
