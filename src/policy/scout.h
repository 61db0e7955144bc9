/* What faults show about chunks that no argument points at. Pure: no CUDA, clock or lock.
 *
 * A mapped chunk is silent, in HBM or not. So some on the host are watched for a while, with their
 * mappings taken away, and a chunk in HBM can be tested only by sending it out and watching it.
 *
 * Samples are watched where they are, and show how soon a chunk in use is used again. Trials send
 * chunks out, and those that stay silent for much longer than that leave room. Entries let touched
 * chunks into that room and no other. Trials that find room pay for more trials, so shifting use is
 * followed as paging would follow it. In a loop every trial comes straight back: the funds run out,
 * and the resident set stays. Neighbours tend to share a fate, so findings spread to them. */
#ifndef VRAMPOOL_POLICY_SCOUT_H
#define VRAMPOOL_POLICY_SCOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a chunk on the host is watched. With any of the last three, a touch brings it in. */
enum role {
    ROLE_NONE,
    ROLE_SAMPLE, /* is it in use? */
    ROLE_REPEAT, /* a sample that was: how soon again? */
    ROLE_ENTRY,
    ROLE_TRIAL,  /* it was just sent out */
    ROLE_SEQUEL, /* a trial that was silent: does it stay so? */
    ROLE_COUNT
};

static inline bool role_lets_in(enum role role)
{
    return role >= ROLE_ENTRY;
}

/* One chunk. Zero is one that nothing is known about. Times are on the scout's clock. */
struct watch {
    double since; /* it has been watched */
    double seen;  /* the last sign that it is in use */
    uint32_t touches;
    uint16_t lap; /* in which it last had its turn as an entry */
    uint8_t role;
    uint8_t reach; /* if not 0, a neighbour's finding has put it next in line */
    bool wanted;   /* touched often enough to come in */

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
    double spent, touches; /* lately, which gives the price of a touch */
    size_t standing;       /* watches that may yet be touched */
    size_t idle;           /* chunks that could be watched next */
};

#define SCOUT_GAPS 12

struct scout {
    /* The clock counts launches. How long a loop takes depends on where its data is, and how many
     * launches it takes does not. */
    double clock;
    double seconds; /* for which the job has been busy */
    double launch_seconds;
    double gap;        /* between the touches of a chunk in use */
    double lasting;    /* the share of silent trials that stay silent */
    double hidden;     /* `seconds` when a touch on the host last had no argument to explain it */
    double next_check; /* of a chunk that arguments do explain */
    unsigned signs;    /* of such touches */
    unsigned failures; /* trials in a row that were touched */
    unsigned wasted;   /* those since a sample was last silent */
    unsigned touches_needed;
    double gaps[SCOUT_GAPS]; /* the latest that were measured */
    size_t gap_count;
    uint16_t lap;
    uint64_t random;
    struct purse samples, moves;
    double bank; /* earnings that are held back */

    /* As counted in this round. */
    size_t room, suspects, trials;
};

struct scout scout_new(unsigned touches_needed);

/* The job has made some launches, this long after its last. */
void scout_advance(struct scout *scout, uint64_t launches, double seconds);

/* The job was held up for this long by faults on chunks with the role. */
void scout_charge(struct scout *scout, enum role role, double seconds);

/* A watched chunk has been touched, this many launches after its mapping went. */
void scout_touched(struct scout *scout, struct place place, uint64_t waited);

/* Draws what follows from a watched chunk's silence so far. Returns whether the watch has ended. */
bool scout_expire(struct scout *scout, struct place place, uint64_t waited);

/* After the chunk's move, or after events were lost. With `try_it` a trial may begin. */
void scout_moved(struct scout *scout, struct watch *watch, bool try_it);

/* A round shows every chunk to scout_count, and then to scout_assign, which gives out roles. `room`
 * is how many more chunks HBM could take. */
void scout_begin_round(struct scout *scout, size_t room);
void scout_count(struct scout *scout, const struct watch *watch);
void scout_assign(struct scout *scout, struct watch *watch);

/* The passes that the chunk is thought to get in this many seconds. */
double scout_heat(const struct scout *scout, struct place place, double seconds);

/* Whether work that no argument shows has lately touched the host. */
bool scout_finds_hidden_work(const struct scout *scout);

/* How many of the coldest chunks to send out on trial now, to make room for `shortfall` more. */
size_t scout_trials_due(const struct scout *scout, size_t shortfall);

/* Whether every trial has been failing: all of HBM is in use, and so is more. */
bool scout_sees_loop(const struct scout *scout);

#endif
