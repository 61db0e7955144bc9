/* The case's placement log, as a user would read it. For one thread of a process at a time. */
#ifndef INTEGRATION_EVENTS_H
#define INTEGRATION_EVENTS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EVENTS_FILE "log.jsonl" /* in the scratch directory */

enum event_kind {
    EVENT_START,
    EVENT_ALLOC,
    EVENT_MOVE,
    EVENT_FREE,
    EVENT_SUMMARY,
    EVENT_ORIGIN,
    EVENT_SAMPLE,
    EVENT_NAME,
    EVENT_STORE,
    EVENT_KINDS
};

struct event {
    enum event_kind kind;
    pid_t pid;
    double t;
    uint64_t id, address, bytes;
    uint64_t hbm, spilled; /* the placement */
    const char *line;
};

struct events {
    const struct event *all; /* valid until the next call of any function here */
    size_t count;
};

/* Every whole line so far. A malformed one fails the case. */
struct events events_read(void);

/* Over all processes. */
size_t events_count(enum event_kind kind);

/* This process's last word on the allocation at an address. Having none fails the case. */
struct event events_latest(uint64_t address);

/* The last line of that kind, or "{}". */
const char *events_last_line(enum event_kind kind);

/* A counter of the last summary, so for verify functions. */
uint64_t events_counter(const char *name);

/* Fails the case unless each process's lines tell a consistent story. */
void events_audit(void);

#endif
