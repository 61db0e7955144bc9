/* The looks that are under way on each device. errands.c sends them off, and desks.c takes them in.
 */
#ifndef VRAMPOOL_SAMPLER_DESKS_H
#define VRAMPOOL_SAMPLER_DESKS_H

#include "base/size.h"
#include "driver/order.h"
#include "sampler/twins.h"

#define MOST_ERRANDS 256

/* The copies may take this share of the job's time, and counting that share of a core. Whichever is
 * the tighter draws on an allowance, of which so many seconds can be saved up. */
#define SHARE 0.015
#define CORE_SHARE 0.016
#define MOST_ALLOWANCE (0.25 * SHARE)
#define MOST_DEBT (4 * SHARE)

/* The larger is pinned only when a look needs it. Neither is ever unpinned, since that waits for
 * the GPU. */
enum {
    SMALL_RING,
    LARGE_RING,
    RINGS
};

static const size_t ring_bytes[RINGS] = {256 << 10, 16 * MIB};

struct ring {
    char *pages;
    uint64_t taken, given;
    bool is_pinned, is_needed;
};

struct errand {
    struct look look;
    CUdeviceptr sources[MOST_EXCERPTS];
    struct context *context;
    CUevent began, copied, ended;
    CUevent last; /* of those that have been recorded */
    uint64_t era;
    struct ring *ring;
    char *data;
    size_t bytes;
    uint64_t ring_end;
    double price;
    bool is_queued, failed;

    /* If the launch is a twin's, the data is a copy of the tray, and the look has no excerpts. */
    struct twin *twin;
    struct tap_duty duties[MOST_SERIES];
    struct stream_key stream;
    double tap_seconds; /* if they were timed */
};

/* One device's. */
struct desk {
    struct context *owner; /* of the rings and the tray, which go when it ends */
    struct ring rings[RINGS];
    struct errand *errands;
    uint64_t begun, read;
    CUdeviceptr tray;
    bool needs_tray;
    uint64_t tray_until; /* errands before this one may use it, all in that stream */
    struct stream_key tray_user;
    double allowance, copy_seconds, tap_seconds, link_rate;
    uint64_t allowed_at, draws;
    atomic_bool is_in_debt;
    _Atomic uint64_t era; /* odd while chunks are on the move */
};

extern struct lock desks_lock;
extern struct desk desks[MAX_DEVICES];
extern atomic_uint errands_under_way;

static inline bool has_echoes(const struct look *look)
{
    return look_is_of_replay(look) && look->purpose == PURPOSE_TIME;
}

/* In the stream. Events time the first of these, and all cost alike. */
static inline size_t timed_copies_of(const struct errand *errand)
{
    return errand->twin ? 1 : errand->look.excerpt_count;
}

static inline size_t copies_of(const struct errand *errand)
{
    if (errand->twin)
        return 1 + (errand->look.purpose == PURPOSE_GLANCE ? errand->twin->copy_count : 0);
    return errand->look.excerpt_count * (has_echoes(&errand->look) ? 2 : 1);
}

/* What its taps are expected to hold the job up by. */
static inline double tap_seconds_of(const struct desk *desk, const struct errand *errand)
{
    return errand->twin ? desk->tap_seconds * (double)errand->twin->copy_count : 0;
}

/* Null if there is no room or allowance for it now. The caller holds the index, so a free finds
 * either the errand or nothing to wait for. */
struct errand *errand_enlist(struct errand *draft);

/* All at once, since a copy whose end nothing marks could outlive its source and its room. */
bool errand_take_events(struct errand *errand);
void errand_hand_over(struct errand *errand);

/* For a new twin. 0 if the sampler has yet to make it, or the allowance is spent. */
CUdeviceptr errands_tray(struct context *context);
void errands_pay_for_twin(const struct context *context, uint64_t nanoseconds);

#endif
