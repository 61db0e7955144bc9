/* What faults show about chunks that no argument points at. Pure: no CUDA, clock or lock.
 *
 * A mapped chunk is silent, in HBM or not. So some on the host are watched for a while, with their
 * mappings taken away, and a chunk in HBM can be tested only by sending it out and watching it.
 *
 * A sample is watched where it is, and again after its first touch. That shows how soon a chunk in
 * use is used again, which is what bringing one in would gain. Chunks that were just sent out show
 * what that would lose. In a loop the two are equal, so almost nothing is spent and the resident
 * set stays. The more they differ, the more of the job's time may go on letting touched chunks in,
 * up to plain paging. Neighbours tend to belong to one object, so each finding spreads to them. */
#ifndef VRAMPOOL_POLICY_SCOUT_H
#define VRAMPOOL_POLICY_SCOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a chunk on the host is watched. */
enum role {
    ROLE_NONE,
    ROLE_SAMPLE, /* is it in use? */
    ROLE_REPEAT, /* a sample that was: how soon again? */
    ROLE_ENTRY,  /* it comes in if it is touched */
    ROLE_TRIAL   /* the same, for one that was just sent out */
};

/* One chunk. Zero is one that nothing is known about. Times are on the scout's clock. */
struct watch {
    double since; /* it has had its role */
    double seen;  /* the last sign that it is in use */
    uint16_t lap; /* in which it last had its turn as an entry */
    uint8_t role;
    uint8_t reach; /* if not 0, a neighbour's finding has put it next in line */
    uint32_t touches;
    bool wanted; /* touched often enough to come in */

    /* The caller's, kept up to date. */
    bool resident;
    bool explained; /* by launch arguments, which then decide where it goes */
};

/* A chunk among its neighbours. */
struct place {
    struct watch *watches;
    size_t count, index;
};

/* Seconds of the job's time that one kind of watching may take. */
struct purse {
    double funds;
    double price;    /* of a touch */
    double spent;    /* since the price was last revised */
    size_t touched;  /* in that time */
    size_t standing; /* watches that may yet be touched */
    size_t idle;     /* chunks that could be watched next */
};

struct scout {
    double clock;      /* stands still while the job is idle */
    double gap;        /* between the touches of a chunk in use */
    double reuse;      /* the share of touched chunks that are touched again in good time */
    double regret;     /* the share of chunks sent out that are */
    double hidden;     /* when a touch last had no argument to explain it */
    unsigned signs;    /* of such touches, in a row */
    unsigned failures; /* trials in a row that were touched */
    unsigned wasted;   /* those since a sample was last silent */
    unsigned touches_needed;
    uint16_t lap;
    uint64_t random;
    struct purse probes, entries;
};

struct scout scout_new(unsigned touches_needed);

/* The job has shown life, this long after it last did. */
void scout_advance(struct scout *scout, double seconds);

/* The job was held up for this long by faults on chunks with the role. */
void scout_charge(struct scout *scout, enum role role, double seconds);

/* A watched chunk has been touched, this long after its mapping went. */
void scout_touched(struct scout *scout, struct place place, double waited);

/* Ends the chunk's watch if it has been silent for long enough, and returns whether it did. */
bool scout_expire(struct scout *scout, struct place place);

/* After the chunk's move, or after events were lost. */
void scout_moved(struct scout *scout, struct watch *watch, bool try_it);

/* A round shows every chunk to scout_count, and then to scout_assign, which gives out roles. */
void scout_begin_round(struct scout *scout);
void scout_count(struct scout *scout, const struct watch *watch);
void scout_assign(struct scout *scout, struct watch *watch);

/* The passes that the chunk is thought to get in this many seconds. */
double scout_heat(const struct scout *scout, struct place place, double seconds);

/* The share of the job's time that entries and trials may take. */
double scout_share(const struct scout *scout);

/* Whether sending chunks out has been finding cold ones, and how many more may be tried now. */
bool scout_is_gaining(const struct scout *scout);
size_t scout_trials_left(const struct scout *scout);

/* Whether every trial has been failing: all of HBM is in use, and so is more. */
bool scout_sees_loop(const struct scout *scout);

#endif
