#include "sampler/uses.h"

#include "policy/heat.h"
#include "tiers/device.h"

#define CACHE_SLOTS 32768
#define MOST_USES 40960
#define USES_AFTER_TRIM 36864

/* An object is not taken to end within this of its start: such pointers are fields or rows. */
#define LEAST_EXTENT 4096

/* A fused product's result is handed on in slices, as query, key and value, which begin within its
 * first row. */
#define LONGEST_ROW (128 << 10)

/* PyTorch and CuPy begin every tensor at a multiple of this. */
#define TENSOR_ALIGNMENT 512

#define MOST_STEPS 64
#define MOST_REMEMBERED 3

#define SMALL_HIGH_HALF 4096
#define SMALL_LOW_HALF (1U << 20)

static RB_HEAD(uses, use) tree = RB_INITIALIZER(&tree);
static struct use *cache[CACHE_SLOTS];

/* Pages are taken as records are first made. A vacant one has no address, and waits its turn. */
static struct use records[MOST_USES], *vacant;
static size_t made, count;

static int by_address(const struct use *a, const struct use *b)
{
    return a->address != b->address ? ORDER(a->address, b->address) : ORDER(a->subject, b->subject);
}

TREE_GENERATE(uses, use, link, by_address)

static struct use **slot_for(CUdeviceptr address, uint64_t subject)
{
    return &cache[hash_word(hash_word(0, address), subject) % CACHE_SLOTS];
}

/* The driver reserves addresses from 12 GiB up, so two small integers side by side look like one.
 */
struct allocation *uses_target(uint64_t word)
{
    struct allocation *allocation = index_find_pooled(word);
    bool is_pair = word >> 32 < SMALL_HIGH_HALF && (uint32_t)word < SMALL_LOW_HALF;
    return allocation && is_pair && word != allocation->address ? NULL : allocation;
}

struct use *uses_recall(CUdeviceptr address, uint64_t subject)
{
    struct use *use = *slot_for(address, subject);
    return use && use->address == address && use->subject == subject ? use : NULL;
}

static struct use *take_record(void)
{
    struct use *use = vacant;
    if (use)
        vacant = use->next_waiting;
    return use || made == MOST_USES ? use : &records[made++];
}

static struct use *find_or_add(CUdeviceptr address, uint64_t subject)
{
    struct use key = {.address = address, .subject = subject};
    struct use *use = RB_FIND(uses, &tree, &key);
    if (!use && (use = take_record())) {
        *use = key;
        RB_INSERT(uses, &tree, use);
        count++;
    }
    if (use)
        *slot_for(address, subject) = use;
    return use;
}

void uses_touch(struct use *use, const struct allocation *allocation, uint32_t epoch)
{
    if (use->allocation_id != allocation->id) {
        use->allocation_id = allocation->id;
        use->spilled = use->resident = (struct estimate){0};
        use->stretch = (struct stretch){0};
    }
    use->epoch = epoch;
    use->is_recent = true;
}

struct use *uses_get(const struct allocation *allocation, CUdeviceptr address, uint64_t subject,
                     uint32_t epoch)
{
    struct use *use = uses_recall(address, subject);
    if (!use)
        use = find_or_add(address, subject);
    if (use)
        uses_touch(use, allocation, epoch);
    return use;
}

/* A stream-ordered pool has tensors of all sizes side by side, but we know where each begins. */
static uint64_t least_extent(const struct allocation *allocation)
{
    return allocation->bytes > SMALL_BLOCK && !allocation->in_pool ? LONGEST_ROW : LEAST_EXTENT;
}

bool uses_is_arena(const struct allocation *block)
{
    return block->bytes >= block->device->capacity / 4;
}

bool uses_may_begin_tensor(CUdeviceptr address, const struct allocation *block)
{
    bool packs_closer = block->in_pool || uses_is_arena(block);
    return address == block->address || ((uint32_t)address >= SMALL_LOW_HALF &&
                                         (packs_closer || address % TENSOR_ALIGNMENT == 0));
}

/* What is in doubt ends only others such. */
static bool may_end(const struct use *next, const struct use *use, const struct allocation *block)
{
    return (use->is_suspect || !next->is_suspect) &&
           (next->subject == SUBJECT_UPLOAD_END || uses_may_begin_tensor(next->address, block) ||
            !uses_may_begin_tensor(use->address, block));
}

static uint64_t extent_of(const struct use *use, const struct allocation *allocation,
                          uint32_t epoch, uint64_t since, uint64_t *likely)
{
    uint64_t extent =
        allocation->handle ? UINT64_MAX : allocation->address + allocation->bytes - use->address;
    *likely = extent;
    uint64_t least = MAX(least_extent(allocation), use->stretch.bytes);
    struct use *next = extent > least
                           ? RB_NFIND(uses, &tree, &(struct use){.address = use->address + least})
                           : NULL;
    for (int step = 0; next && step < MOST_STEPS; step++, next = RB_NEXT(uses, &tree, next)) {
        uint64_t distance = next->address - use->address;
        if (distance >= extent)
            break;
        if ((!allocation->handle && next->allocation_id != allocation->id) ||
            !may_end(next, use, allocation))
            continue;
        if (allocation->in_pool && distance < LONGEST_ROW && !index_has_noted_block(next->address))
            continue;
        if (next->subject == SUBJECT_UPLOAD_END)
            *likely = MIN(*likely, distance);
        else if (since ? next->marked >= since : epoch - next->epoch <= HEAT_MEMORY)
            extent = distance;
    }
    extent = index_reach(allocation, use->address, extent);
    *likely = MIN(*likely, extent);
    return extent;
}

uint64_t uses_extent(const struct use *use, const struct allocation *allocation, uint32_t epoch,
                     uint64_t *likely)
{
    return extent_of(use, allocation, epoch, 0, likely);
}

uint64_t uses_extent_since(const struct use *use, const struct allocation *allocation,
                           uint64_t place)
{
    return extent_of(use, allocation, 0, place + 1, &(uint64_t){0});
}

static void drop(struct use *use)
{
    struct use **slot = slot_for(use->address, use->subject);
    if (*slot == use)
        *slot = NULL;
    RB_REMOVE(uses, &tree, use);
    *use = (struct use){.next_waiting = vacant};
    vacant = use;
    count--;
}

/* A sweep goes on from where the last stopped, and spares what has been seen since it last came by.
 * It goes round only once, so that what is in use has time to be seen again. */
void uses_trim(void)
{
    static size_t hand;
    for (size_t step = 0; count > USES_AFTER_TRIM && step < made; step++) {
        struct use *use = &records[hand++ % made];
        if (use->address && !use->is_recent && !use->launches)
            drop(use);
        use->is_recent = false;
    }
}

void uses_clear(void)
{
    for (struct use *use = records; use < records + made; use++) {
        if (use->address && !use->launches)
            drop(use);
    }
}

struct estimate uses_estimate(const struct use *use)
{
    struct estimate spilled = use->spilled;
    if (use->last_spilled)
        return spilled;
    /* The time off the card may have been another operand's doing, so it is trusted only so far. */
    spilled.traffic = MIN(spilled.traffic, MOST_REMEMBERED * use->resident.traffic);
    return spilled.traffic > use->resident.traffic ? spilled : use->resident;
}

void uses_forget_estimates(void)
{
    for (struct use *use = records; use < records + made; use++)
        use->spilled = use->resident = (struct estimate){0};
}
