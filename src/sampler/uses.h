/* What each kernel has been seen to do with each pointer. The sampler's thread alone uses this, and
 * holds the index while it does. */
#ifndef VRAMPOOL_SAMPLER_USES_H
#define VRAMPOOL_SAMPLER_USES_H

#include "heap/index.h"

/* A caching allocator puts small tensors together in blocks of this size, and in no larger one. */
#define SMALL_BLOCK (2 << 20)

/* In place of a kernel: a copy from the host ended here, so an object probably does. */
#define SUBJECT_UPLOAD_END 0

/* Traffic over a span, for one launch. */
struct __attribute__((packed, aligned(4))) estimate {
    uint64_t span; /* 0 until a launch has been timed */
    float traffic;
};

/* What a slow launch has shown: the object goes on past the next pointers. */
struct stretch {
    uint64_t bytes; /* that it has at least */
    float seconds;  /* that the launch took */
    float suspect;  /* that the last slow launch took, perhaps for a fault */
};

struct use {
    RB_ENTRY(use) link;
    CUdeviceptr address;
    uint64_t subject;
    uint64_t allocation_id;
    uint32_t epoch; /* when it was last seen */

    /* Launches not yet turned into heat. */
    uint32_t launches : 29;
    uint32_t is_suspect : 1;   /* of being garbage in a list, so that it ends only others such */
    uint32_t last_spilled : 1; /* when it was last timed */
    uint32_t is_recent : 1;    /* it has been seen since the last sweep passed it */
    uint64_t waiting_since;
    struct use *next_waiting;
    uint64_t marked; /* where it last was on the trail, from 1 */

    /* Only off the card does a kernel's time show what HBM saves it, so that estimate is kept
     * apart: otherwise what was promoted for it would look cooler at once, and leave again. */
    struct estimate spilled, resident;
    struct stretch stretch;
};

/* The pooled allocation that a word among a kernel's arguments points into, or null. */
struct allocation *uses_target(uint64_t word);

/* A block of a quarter of the card or more is more likely an arena than one tensor's. */
bool uses_is_arena(const struct allocation *block);

/* A structure's padding holds old pointers with their low bytes overwritten, which may lead
 * anywhere. Such a word, like a view, is seldom where a caching allocator would begin a tensor. */
bool uses_may_begin_tensor(CUdeviceptr address, const struct allocation *block);

/* The record, if it is at hand and so is cheap to find. It may be of an earlier allocation. */
struct use *uses_recall(CUdeviceptr address, uint64_t subject);

/* The record of an address in this allocation, made if need be. Null if the table is full. */
struct use *uses_get(const struct allocation *allocation, CUdeviceptr address, uint64_t subject,
                     uint32_t epoch);

/* Marks the record as seen, in this allocation. */
void uses_touch(struct use *use, const struct allocation *allocation, uint32_t epoch);

/* How far a kernel given this address may reach: to the next pointer in use, or the allocation's
 * end. `likely` is less if an upload ended before that. */
uint64_t uses_extent(const struct use *use, const struct allocation *allocation, uint32_t epoch,
                     uint64_t *likely);

/* The same, but only pointers that have been on the trail since this place count as in use. */
uint64_t uses_extent_since(const struct use *use, const struct allocation *allocation,
                           uint64_t place);

/* Its span is 0 if there is none. */
struct estimate uses_estimate(const struct use *use);

void uses_forget_estimates(void);

/* Frees room by dropping records that have not been seen lately, but none with launches waiting. */
void uses_trim(void);
void uses_clear(void);

#endif
