/* The tiers, whatever their kind. Callers that name a device have entered it. */
#ifndef VRAMPOOL_TIERS_TIER_H
#define VRAMPOOL_TIERS_TIER_H

#include "tiers/kind.h"

/* Finds the listed tiers, once, and says which of those that the user named are not there. */
void tiers_start(const struct tier_list *list);

/* The tiers below HBM, fastest first. It ends with TIER_HBM. */
const enum tier *tiers_in_order(void);

#define LOWER_TIER_FOREACH(each)                                                                   \
    for (enum tier rank_ = 0, each; ((each) = tiers_in_order()[rank_]) != TIER_HBM; rank_++)

const char *tier_name(enum tier tier);
const struct tier_place *tier_place(enum tier tier);

/* Whether its memory is the host's, which the driver treats differently in copies. */
bool tier_is_on_host(enum tier tier);

/* Opens those that the user named. device_enter calls it. */
void tiers_open_named(struct device *device);

/* Opens a lower tier if need be. Null if the device cannot use it. */
struct tier_side *tier_side(struct device *device, enum tier tier);

/* How much more it can give, within its budget. For a tenth of a second, this may leave out what
 * a process that has died was holding. */
uint64_t tier_room(struct device *device, enum tier tier);

/* That of all the tiers below HBM, with no such delay. */
uint64_t tiers_room(struct device *device);

/* The same, and far cheaper among many processes if the answer is yes. */
bool tiers_have_room(struct device *device, uint64_t bytes);

/* How much of what the device holds there must leave. */
uint64_t tier_excess(struct device *device, enum tier tier);

/* Whether that very handle must leave. */
bool tier_recalls(struct device *device, enum tier tier, memory_handle handle);

/* These keep the budget, and the device's count of what it holds. CUDA_ERROR_OUT_OF_MEMORY past the
 * budget, and CUDA_ERROR_NOT_SUPPORTED if the tier gives no handles. */
CUresult tier_acquire(struct device *device, enum tier tier, uint64_t bytes, memory_handle *handle);
void tier_release(struct device *device, enum tier tier, uint64_t bytes, memory_handle handle);

/* tier_acquire, from the best tier below HBM that has room. */
CUresult tiers_acquire(struct device *device, uint64_t bytes, enum tier *tier,
                       memory_handle *handle);

/* The first tier that can hold all of `bytes` in pages, unless those before it have `instead` to
 * give as handles. TIER_HBM if there is none. */
enum tier tiers_choose_pages(struct device *device, uint64_t bytes, uint64_t instead);

/* The same as tier_acquire and tier_release, for pages. The last call needs no device, and comes
 * once the driver has let go of them. */
void *tier_map_pages(struct device *device, enum tier tier, uint64_t bytes);
void tier_unmap_pages(struct tier_side *side, void *pages, uint64_t bytes);

/* Room for managed memory, which the engine counts as held itself. HBM and the host are not of
 * these tiers, and the last call does nothing for them. */
bool tier_holds_managed(struct device *device, enum tier tier);
bool tier_reserve(struct device *device, enum tier tier, uint64_t bytes);
void tier_unreserve(struct device *device, enum tier tier, uint64_t bytes);

/* Released handles are kept for a while, since new ones are slow to make. This gives back those
 * that have been idle since before `before`, and returns whether any are left. */
bool tiers_trim(struct device *device, uint64_t before);

/* How many of that size are kept. */
size_t tier_spares(struct device *device, enum tier tier, uint64_t bytes);

/* A stock is of spare host handles that nobody has asked for yet, on a device that holds some. The
 * second call adds one, and comes from outside the device, so that the program can map others
 * meanwhile. It is false once the stock is large for the budget, that has been found short, or
 * anything has been released. */
void tier_begin_stock(struct device *device);
bool tier_stock(struct device *device, uint64_t bytes);

/* For a handle that another process may still map after its release. False if memory is short. */
bool tier_forbid_reuse(struct device *device, enum tier tier, memory_handle handle);

/* For each round of the sampler. Returns whether another is needed. */
bool tiers_tend(struct device *device);

#endif
