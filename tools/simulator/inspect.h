/* What the simulator exports for tests and stand-ins alone, to be found with dlsym. All of it needs
 * cuInit. */
#ifndef CUDASIM_INSPECT_H
#define CUDASIM_INSPECT_H

#include <stdbool.h>
#include <stdint.h>

/* A call that is made to fail does nothing else. */
struct cudasim_failure {
    char function[64]; /* a shell pattern; a suffix such as _v2 may be left off */
    uint64_t nth;      /* of the calls that count, from 1; 0 fails none */
    int error;
    bool lasting; /* every later one fails too */
    enum {
        CUDASIM_ANY_THREAD,
        CUDASIM_THIS_THREAD,
        CUDASIM_OTHER_THREADS
    } callers;
};

/* Replaces the plan, CUDASIM_FAIL's included, and counts afresh. Returns the first function that
 * the old plan failed, or null. */
const char *cudasim_fail(const struct cudasim_failure *plan);

struct cudasim_holdings {
    uint64_t memories; /* physical: handles, and the memory behind allocations */
    uint64_t regions;  /* allocations, reservations and registrations */
    uint64_t objects;  /* streams, events, graphs and the rest */
    uint64_t calls;    /* that this thread has made, but for polls of an event that was not ready */
};

struct cudasim_holdings cudasim_holdings(void);

/* Charges the thread CUDASIM_LAUNCH_US, for what a program does before each launch. */
void cudasim_prepare_launch(void);

#endif
