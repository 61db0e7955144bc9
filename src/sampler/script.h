/* A schedule in the form that submitting threads follow: the stops that have staged chunks, in
 * order, and what each needs. Callers have entered the device.
 *
 * It names chunks by address, and looks them up at each use. So it outlives any free, and follows
 * an allocator that hands the same addresses out again. */
#ifndef VRAMPOOL_SAMPLER_SCRIPT_H
#define VRAMPOOL_SAMPLER_SCRIPT_H

#include "base/tables.h"
#include "engine/engine.h"
#include "sampler/layouts.h"

/* A cell of the schedule. Turns are counted by the device's cues, and batches by its moves. */
struct staged {
    CUdeviceptr address; /* within its first chunk */
    uint32_t chunks;
    uint32_t needs; /* in a lap */
    bool written;   /* by the schedule's guess, while it is in HBM */
    bool held;      /* the schedule wants it on the card at this point of the lap */
    bool unused;    /* since it was fetched */
    bool in_window;
    uint64_t present, missing;                 /* bytes, when it was last looked up */
    uint64_t used;                             /* turn */
    uint64_t fetched, dropped, dropped_before; /* batches */
    uint64_t suspected;               /* of having been written, when it was dropped then */
    uint64_t trips, cleared_at, term; /* it comes as no copy for a term of trips: see script.c */
    uint64_t chosen;                  /* the last choice that wanted it */
};

static inline bool staged_is_copied(const struct staged *staged)
{
    return !staged->written && staged->trips >= staged->cleared_at;
}

struct need {
    uint32_t staged : 31;
    uint32_t leaves : 1; /* afterwards, if its room is needed */
};

/* A stop is known by its kind and one of its pointers. Each batch size has its own kernels for the
 * same weights, so where it rereads, a kind that the script lacks is matched by the pointer alone.
 */
enum word {
    WORD_EXACT,
    WORD_LOOSE,
    WORD_KIND,
    WORDS
};

static inline uint64_t script_word(uint64_t subject, CUdeviceptr pointer)
{
    return subject_is_graph(subject) ? subject : hash_word(subject, pointer);
}

struct stop {
    uint64_t words[WORDS];
    bool rereads, prompts, rushed; /* see policy/schedule.h */
    bool rests;                    /* no cue follows it for long, as while a job decodes */
    uint32_t launch;               /* on the trail */
    uint32_t first, count;         /* of the script's needs */
    uint32_t named;                /* which of those has its words */
    uint32_t turn;                 /* how many stops before it have needs */
    uint32_t arrival;              /* the first of the script's that is not for an earlier stop */
    double in_place;               /* the seconds that the launch would take without staging */
};

static inline bool stop_is_cue(const struct stop *stop)
{
    return stop->count || stop->prompts;
}

struct script {
    const struct engine *engine;
    struct staged *staged;
    uint32_t staged_count;
    struct need *needs;
    uint32_t need_count;
    struct stop *stops;
    uint32_t stop_count;
    uint32_t turn_count; /* the stops that have needs */
    bool is_sure;        /* to pay, whatever is reread, so that it needs no audit */
    double in_place;     /* for the whole lap */
    double link_rate;    /* that those times were reckoned with */

    struct entry *entries;    /* every stop's words, in order */
    struct arrival *arrivals; /* each need that ends an absence */
    uint32_t arrival_count;
    uint32_t at;      /* the last stop that was cued */
    uint32_t stray;   /* a far one that the last cue named, from 1 */
    uint32_t *window; /* the staged cells that are in HBM, latest last */
    uint32_t window_count;

    uint64_t choices, finished; /* how many have been made, and the last one's finished turn */
    uint32_t *wanted;           /* the cells that it fetches, soonest first */
    uint32_t wanted_count, next_wanted, next_leaver;
    struct move *moves; /* of one batch */
    uint32_t *moved;    /* which staged cell each is of */
};

/* With room for so many staged cells, needs and stops. The caller fills them in, sets `at` to the
 * number of stops that have gone by, and indexes it, which frees it if memory is short. */
struct script *script_new(size_t staged, size_t needs, size_t stops);
bool script_index(struct script *script);
void script_free(struct script *script);

static inline bool script_overlaps(const struct script *script)
{
    return script->engine == &managed_engine;
}

/* Of these chunks, the bytes that are on the card. */
uint64_t script_present(const struct range *range, size_t first, size_t count);

/* Whether both are the same loop, wherever each begins. */
bool script_same(const struct script *a, const struct script *b);

/* If a new one stages the very cells that the last did, takes over where they are and what is under
 * way for them. Returns whether it has. */
bool script_inherit(struct script *script, const struct script *last);

#define SIGN_POINTERS 16

/* A launch, with those of its pointers that may name a stop. */
struct sign {
    uint64_t subject;
    bool rereads;
    size_t count;
    uint64_t pointers[SIGN_POINTERS];
};

/* The nearest stop ahead that it names, or null. That becomes the current one. A launch may be like
 * any stop, so one far ahead counts only once the next agrees. */
const struct stop *script_advance(struct script *script, const struct sign *sign);

/* The copies that left in this batch took as long as if they had been written. */
void script_suspect_writes(struct script *script, uint64_t batch);

/* The rest need the index held. */

/* Learns which chunks are in the window, after others may have moved them. */
void script_survey(struct script *script, const struct device *device);

/* Of the current stop's chunks. */
struct readiness {
    uint64_t missing; /* bytes off the card */
    uint64_t fetched; /* the last batch that sent for one */
};

/* Marks them as used in this turn. */
struct readiness script_use(struct script *script, const struct device *device, uint64_t turn);

/* Chooses what is needed soonest, to fill `room`, which is free HBM, and the place of whatever may
 * leave. What was used after the turn `finished` may not. In a rush, that is only what the rush
 * needs. Returns whether anything is to come. */
bool script_choose(struct script *script, uint64_t room, uint64_t finished);

/* Lists the next of that choice's moves, for about `most` bytes in, and returns how many. Copies
 * count for less. */
size_t script_batch(struct script *script, const struct device *device, uint64_t room,
                    uint64_t most);

/* Takes note of those that were made. */
void script_moved(struct script *script, size_t count, uint64_t batch);

#endif
