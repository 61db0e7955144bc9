/* One GPU's share of the pool: what the card is, and what this process holds for it in each tier.
 */
#ifndef VRAMPOOL_TIERS_DEVICE_H
#define VRAMPOOL_TIERS_DEVICE_H

#include "base/tier_setting.h"
#include "driver/context.h"
#include "driver/memory.h"

#include <stdatomic.h>
#include <sys/param.h>

/* The other tiers that are in use come after these two, up to tier_count. The order in which the
 * user wants them is kept apart: see tier.h. Every chunk has one, so it is a byte. */
enum __attribute__((packed)) tier {
    TIER_HBM,
    TIER_HOST,
    MAX_TIERS = 2 + MOST_LISTED_TIERS
};

typedef uint32_t tier_set;
#define TIER_BIT(tier) ((tier_set)1 << (tier))
#define ALL_TIERS UINT32_MAX

/* Settled before any memory is allocated. */
extern uint8_t tier_count;

struct device {
    CUdevice ordinal;
    struct card card;
    bool managed;         /* its engine is the managed one */
    bool capped;          /* by VRAMPOOL_HBM */
    uint64_t capacity;    /* the card's size, or that cap */
    uint64_t shown;       /* the size that programs are told */
    bool sized;           /* by VRAMPOOL_SIZE, which is then a cap */
    uint64_t chunk_bytes; /* of the mapped engine */

    /* Serialises every change to the device's memory, and guards all that hangs from here. A move
     * holds it throughout, so it is never taken inside the gate. It comes before every other lock.
     */
    struct lock lock;
    _Atomic uint64_t held[MAX_TIERS];
    _Atomic uint64_t stored; /* in no tier, while it is parked in a store */
    uint64_t hbm_peak;       /* the most held there since the sampler last looked */
    device_set readers;      /* the devices that its memory is mapped for */
    _Atomic bool has_spilled;
    uint64_t spilled_at;       /* when it last went from nothing spilled to something */
    _Atomic uint64_t demanded; /* free HBM that the driver is waiting for */
    struct memory_source hbm;
    _Atomic uint64_t usable;     /* under the managed engine: the HBM thought to be free or ours */
    _Atomic uint64_t sent_in;    /* all the bytes that staging has sent for */
    _Atomic uint64_t arrived_in; /* and those that are known to have come */
    _Atomic uint64_t vacated;    /* the bytes of chunks that are so marked */
    bool holds_excess;           /* see hbm_hold_excess */
    _Atomic uint64_t
        ceiling;       /* no room is offered past it: 0 when parked, or a share of the card */
    bool parked;       /* from before its first move out until after its last move in */
    bool keeps_spares; /* for the next hand-over, since pinning is slower than the copy */
    bool tiers_opened;
    _Atomic bool homing; /* a range has just been made `homebound` */
    struct range *ranges;
    struct remnant *_Atomic remnants;

    /* Of the thread that holds the lock. */
    struct context *context; /* null once the device has none */
    bool pushed;
    CUstreamCaptureMode outer_mode;
};

/* Null if the driver does not know the ordinal. */
struct device *device_get(CUdevice ordinal);

/* Those that device_get has returned, in order: pass null for the first. */
struct device *device_next(const struct device *after);

/* Takes the lock, relaxes the capture mode, and makes one of the device's contexts current, unless
 * the caller names one that already is. */
void device_enter(struct device *device, struct context *current);
void device_leave(struct device *device);

/* The lock alone, once the device is not sealed. */
void device_lock(struct device *device);

/* While memory is in a store, only the thread that sealed the devices can enter one. The others
 * wait, and `devices_are_awaited` says whether any has had to. */
void devices_seal(bool sealed);
bool devices_are_awaited(void);
bool devices_are_sealed(void);

#define DEVICE_FOREACH(each)                                                                       \
    for (struct device * (each) = device_next(NULL); (each); (each) = device_next(each))

/* The size of the mapped engine's chunks on such a card. */
uint64_t device_mapped_chunk(uint64_t capacity, uint64_t granularity);

/* Of memory from cuMemAlloc. */
static inline uint64_t device_chunk_bytes(const struct device *device)
{
    return device->managed ? device->card.granularity : device->chunk_bytes;
}

static inline uint64_t device_spilled(const struct device *device)
{
    uint64_t bytes = 0;
    for (size_t tier = TIER_HOST; tier < tier_count; tier++)
        bytes += device->held[tier];
    return bytes;
}

/* Whether VRAMPOOL_SIZE leaves room for this much more. */
static inline bool device_may_grow(const struct device *device, uint64_t bytes)
{
    return !device->sized ||
           device->held[TIER_HBM] + device_spilled(device) + bytes <= device->shown;
}

static inline uint64_t less_or_zero(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

#endif
