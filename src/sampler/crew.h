/* What one device's cues have under way, and the moves that they make. For stage.c, which has
 * entered the device. */
#ifndef VRAMPOOL_SAMPLER_CREW_H
#define VRAMPOOL_SAMPLER_CREW_H

#include "engine/ahead.h"
#include "policy/verdict.h"
#include "sampler/stage.h"

/* Records are kept of so many of the latest. */
#define TURNS 256
#define BATCHES 256

/* One cue, until its time is known. */
struct turn {
    double in_place; /* 0 unless it is judged */
    double too_fast; /* of an audit: a launch that takes less does not reread */
    bool on_trial;
    CUevent start, end; /* from before any move to the end of the launch */
    uint64_t awaited;   /* the last batch that the launch waited for */
    uint64_t ticket;    /* the courier's, for its pause until `end` */
    bool begins_lap;
};

struct records {
    struct turn turns[TURNS];
    struct transit batches[BATCHES];
    CUevent lap_start;
    double lap_left; /* the share of it that is still to be cued */
};

struct crew {
    struct script *script;
    struct context *context; /* the only one whose launches are cues */
    bool running;
    bool resumed; /* and has sent nothing since */
    struct progress progress;
    uint64_t begun, finished; /* turns */
    uint64_t followed;        /* the last turn whose end the courier has been told to await */
    bool stalled;             /* work has outlasted our patience, and no turn has ended since */
    struct verdict verdict;
    uint64_t sent, checked; /* batches */
    struct records *records;
};

static inline struct turn *turn_of(const struct crew *crew, uint64_t number)
{
    return &crew->records->turns[number % TURNS];
}

static inline struct transit *batch_of(const struct crew *crew, uint64_t number)
{
    return &crew->records->batches[number % BATCHES];
}

/* Under the mapped engine: fills all the room there is, behind the gate. */
void crew_refill(struct crew *crew, struct device *device);

/* Under the managed engine: has the courier's next calls wait for the ends of the turns so far. */
void crew_follow(struct crew *crew, struct device *device, uint64_t through);

/* It then sends for what comes next, in the place of what those turns used. */
void crew_send_ahead(struct crew *crew, struct device *device);

#endif
