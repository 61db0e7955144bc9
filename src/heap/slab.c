#include "heap/slab.h"

#include <stdlib.h>

struct slab {
    struct range *range;
    struct size_class *class;
    struct slab *prev, *next; /* while it has a free slot */
    uint32_t slots;
    uint32_t free_count;
    uint64_t taken[]; /* a bit for each slot */
};

struct size_class {
    uint64_t slot_bytes;
    struct slab *open;
    UT_hash_handle hh;
};

static struct size_class *classes[MAX_DEVICES];

/* Eight sizes to each doubling, so that rounding wastes at most an eighth. */
static uint64_t slot_bytes_for(uint64_t bytes)
{
    uint64_t step = MAX(SMALL_ALIGNMENT, ((uint64_t)1 << (63 - __builtin_clzll(bytes))) / 8);
    return roundup(bytes, step);
}

static struct size_class *class_for(const struct device *device, uint64_t slot_bytes)
{
    struct size_class **table = &classes[device->ordinal], *class;
    HASH_FIND(hh, *table, &slot_bytes, sizeof slot_bytes, class);
    if (class || !(class = calloc(1, sizeof *class)))
        return class;
    class->slot_bytes = slot_bytes;
    HASH_ADD(hh, *table, slot_bytes, sizeof slot_bytes, class);
    if (HASH_ADDED(class))
        return class;
    free(class);
    return NULL;
}

static CUresult open_slab(struct device *device, struct size_class *class, enum spill spill)
{
    uint32_t slots = device->card.granularity / class->slot_bytes;
    struct slab *slab = calloc(1, sizeof *slab + howmany(slots, 64) * sizeof(uint64_t));
    if (!slab)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result =
        engine_of(device)->create(device, device->card.granularity, spill, &slab->range);
    if (result) {
        free(slab);
        return result;
    }
    slab->class = class;
    slab->slots = slab->free_count = slots;
    DL_PREPEND(class->open, slab);
    return CUDA_SUCCESS;
}

/* Managed memory ends with the context that made it, so contexts cannot share a slab of it. */
static struct slab *open_to(const struct size_class *class, const struct context *context)
{
    struct slab *slab = class->open;
    while (slab && slab->range->owner && slab->range->owner != context)
        slab = slab->next;
    return slab;
}

CUresult slab_take(struct allocation *allocation, enum spill spill)
{
    struct size_class *class = class_for(allocation->device, slot_bytes_for(allocation->bytes));
    if (!class)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct slab *slab = open_to(class, allocation->context);
    CUresult result = slab ? CUDA_SUCCESS : open_slab(allocation->device, class, spill);
    if (result)
        return result;
    slab = slab ? slab : class->open;
    size_t word = 0;
    while (slab->taken[word] == UINT64_MAX)
        word++;
    int bit = __builtin_ctzll(~slab->taken[word]);
    slab->taken[word] |= (uint64_t)1 << bit;
    if (!--slab->free_count)
        DL_DELETE(class->open, slab);
    allocation->slab = slab;
    allocation->range = slab->range;
    allocation->address = slab->range->base + (64 * word + bit) * class->slot_bytes;
    return CUDA_SUCCESS;
}

void slab_return(const struct allocation *allocation)
{
    struct slab *slab = allocation->slab;
    uint64_t slot = (allocation->address - slab->range->base) / slab->class->slot_bytes;
    slab->taken[slot / 64] &= ~((uint64_t)1 << slot % 64);
    if (!slab->free_count++)
        DL_PREPEND(slab->class->open, slab);
    if (slab->free_count < slab->slots)
        return;
    DL_DELETE(slab->class->open, slab);
    engine_of(allocation->device)->destroy(slab->range);
    free(slab);
}
