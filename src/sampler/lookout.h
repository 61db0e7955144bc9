/* What faults.c and probes.c share: what is known of each device and each chunk. */
#ifndef VRAMPOOL_SAMPLER_LOOKOUT_H
#define VRAMPOOL_SAMPLER_LOOKOUT_H

#include "engine/engine.h"
#include "policy/scout.h"

/* What else is known of a chunk. */
struct hearsay {
    uint64_t probed_at;
    uint64_t suspect_at; /* if later, when that probe's silence first belied the arguments */
    float claimed;       /* the passes that arguments had earned it when it was probed */
    uint32_t faults;
    uint32_t credited_at; /* the low bits of when arguments last showed it */
    uint8_t credits;
    bool evicted;
};

struct watches {
    bool doubted; /* arguments point at parts of the range that are not used */
    bool is_pool; /* to judge by its size */
    struct lookout *lookout;
    struct hearsay *hearsay;
    struct watchlist list;
};

struct lookout {
    struct scout scout;
    uint64_t launches, alive_at, hidden_at, next_check;
    uint64_t counted_at, counted_launches, census_time; /* of the last census */
    uint64_t claim_time; /* for which a kernel's argument explains a chunk, at least */
    size_t checkable;    /* chunks on the host that arguments explain, by the last census */
    bool touched, reviewed, news, lost;
    bool probing; /* no launch has been seen yet that came after the last probe was made */

    /* For the planner, as of the last review. */
    float heat_per_rate, foresight, launch_seconds;
    bool has_hidden_work;

    uint32_t batch_faults, batch_touches;
};

struct lookout *lookout_at(int ordinal);

static inline struct lookout *lookout_of(const struct device *device)
{
    return lookout_at(device->ordinal);
}

bool lookout_has_hidden_work(const struct lookout *lookout, uint64_t now);

/* Null if memory is short, or there is nothing to watch. */
struct watches *watches_of(struct range *range);

/* Null too if the range may not move. */
const struct watchlist *watchlist_of(struct range *range);

/* The passes that arguments have earned the chunk. */
float claimed_passes(const struct range *range, size_t chunk);

/* Whether a probe could test what arguments say of it. */
static inline bool is_checkable(const struct watch *watch)
{
    return watch->explained && !watch->counted && !watch->resident && !watch->probe;
}

#endif
