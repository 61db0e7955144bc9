/* Allocating managed memory, advising on it, and asking what the advice is. */
#include "block.h"

#include "../capture.h"
#include "uvm.h"

#define LARGEST_ALLOCATION ((size_t)1 << 42)

/* Nothing is taken from the card or the host before the first touch. */
CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(dptr && bytesize && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    TRY(capture_check_unsafe());
    size_t size = roundup(bytesize, UVM_PAGE);
    *dptr = bytesize <= LARGEST_ALLOCATION ? space_reserve(roundup(size, GRANULE), GRANULE, 0) : 0;
    if (!*dptr)
        return CUDA_ERROR_OUT_OF_MEMORY;
    caller_charge(MANAGED_ALLOC_COST, size);
    CUcontext context = context_current();
    struct region *region = region_new((struct range){*dptr, bytesize}, REGION_MANAGED, context);
    region->mapping = mapping_new((struct range){*dptr, size}, memory_new(context->device, 0),
                                  REGION_MANAGED, context);
    region->mapping->blocks = zalloc(howmany(size, GRANULE) * sizeof(struct uvm_block *));
    cpu_watch();
    return CUDA_SUCCESS;
}

CUresult uvm_check_range(struct range range)
{
    const struct region *region = region_at(range.start);
    REQUIRE(region && region->kind == REGION_MANAGED && range.size &&
            range.size <= range_end(region->range) - range.start);
    return CUDA_SUCCESS;
}

CUmemLocation uvm_location_of(CUdevice device)
{
    return (CUmemLocation){
        device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE, device};
}

static int host_node(void)
{
    return MAX(settings.numa_node, 0);
}

CUresult uvm_resolve(CUmemLocation given, int *location)
{
    if (given.type == CU_MEM_LOCATION_TYPE_DEVICE) {
        *location = given.id;
        return settings.concurrent_managed ? device_check(given.id) : CUDA_ERROR_INVALID_DEVICE;
    }
    *location = HOST;
    REQUIRE(given.type == CU_MEM_LOCATION_TYPE_HOST ||
            given.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT ||
            (given.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && given.id == host_node()));
    return CUDA_SUCCESS;
}

/* A location of -1 clears them. */
static void set_targets(struct targets *targets, page_mask pages, int location,
                        CUmemLocationType type)
{
    for (int other = 0; other < LOCATIONS; other++)
        targets->at[other] = (targets->at[other] & ~pages) | (other == location ? pages : 0);
    bool by_node = location == HOST && type != CU_MEM_LOCATION_TYPE_HOST;
    targets->by_node = (targets->by_node & ~pages) | (by_node ? pages : 0);
}

void uvm_note_prefetch(struct range range, int location, CUmemLocationType type)
{
    FOR_STRETCHES (each, range)
        set_targets(&each.block->prefetched, each.pages, location, type);
}

static void unmap_remote(struct uvm_block *block, page_mask pages, int processor)
{
    block_unmap(block, pages & ~block->placed.resident[processor], processor);
}

/* Of each page's copies, the one at the preferred location stays if there is one. */
static void collapse_copies(struct uvm_block *block, page_mask pages)
{
    struct paging nothing = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (int location = 0; location < LOCATIONS; location++) {
            const page_mask *resident = block->placed.resident;
            page_mask kept = pages & resident[location] & mask_union(resident, location) &
                             (pass == 0 ? block->preferred.at[location] : pages);
            block_move(block, kept, (struct move){location, MIGRATION_USER, false}, &nothing);
        }
    }
}

static void apply(struct uvm_block *block, page_mask pages, CUmem_advise advice, int location,
                  CUmemLocationType type)
{
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
        block->read_mostly |= pages;
        for (int processor = 0; processor < LOCATIONS; processor++)
            unmap_remote(block, pages, processor);
        break;
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
        block->read_mostly &= ~pages;
        collapse_copies(block, pages);
        break;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
        set_targets(&block->preferred, pages, location, type);
        unmap_remote(block, pages, location);
        break;
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        set_targets(&block->preferred, pages, -1, type);
        break;
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
        block->accessed_by[location] |= pages;
        break;
    default:
        block->accessed_by[location] &= ~pages; /* its mappings stay */
    }
    block_map_accessed_by(block, pages, caller.now);
}

static CUresult advise(struct range range, CUmem_advise advice, CUmemLocation given)
{
    REQUIRE(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
    TRY(uvm_check_range(range));
    int location = HOST;
    bool names_user = advice >= CU_MEM_ADVISE_SET_ACCESSED_BY;
    if (names_user || advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION)
        TRY(uvm_resolve(given, &location));
    REQUIRE(!names_user || location != HOST || given.type == CU_MEM_LOCATION_TYPE_HOST);
    caller_charge(ADVICE_COST, range.size);
    if (!settings.concurrent_managed)
        return CUDA_SUCCESS;
    FOR_STRETCHES (each, range) {
        struct placement before = each.block->placed;
        apply(each.block, each.pages, advice, location, given.type);
        if (memcmp(&before, &each.block->placed, sizeof before) != 0)
            caller_charge(ADVICE_REMAP_COST, 0);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemAdvise(CUdeviceptr devPtr, size_t count, CUmem_advise advice, CUmemLocation location)
{
    API_ENTER(NEED_CONTEXT);
    TRY(api_since(12020));
    return advise((struct range){devPtr, count}, advice, location);
}

#undef cuMemAdvise
API_EXPORT CUresult cuMemAdvise(CUdeviceptr devPtr, size_t count, CUmem_advise advice,
                                CUdevice device)
{
    API_ENTER(NEED_CONTEXT);
    return advise((struct range){devPtr, count}, advice, uvm_location_of(device));
}

/* Whether every page of the range has its bit in the mask that lies `offset` into a block. */
static bool all_have(struct range range, size_t offset)
{
    FOR_STRETCHES (each, range)
        if (each.pages & ~*(const page_mask *)((const char *)each.block + offset))
            return false;
    return true;
}

static bool all_have_at(struct range range, size_t offset, int location)
{
    return all_have(range, offset + (size_t)location * sizeof(page_mask));
}

static CUmemLocation common_target(struct range range, size_t offset)
{
    if (all_have(range, offset + offsetof(struct targets, by_node)))
        return (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, host_node()};
    for (int location = 0; location < LOCATIONS; location++)
        if (all_have_at(range, offset, location))
            return uvm_location_of(location == HOST ? CU_DEVICE_CPU : location);
    return (CUmemLocation){CU_MEM_LOCATION_TYPE_INVALID, CU_DEVICE_INVALID};
}

static void list_users(struct range range, int *devices, size_t room)
{
    size_t count = 0;
    for (int location = 0; location < LOCATIONS && count < room; location++)
        if (all_have_at(range, offsetof(struct uvm_block, accessed_by), location))
            devices[count++] = location == HOST ? CU_DEVICE_CPU : location;
    while (count < room)
        devices[count++] = CU_DEVICE_INVALID;
}

#define ATTRIBUTE(name) CU_MEM_RANGE_ATTRIBUTE_##name

static CUresult describe(int *data, size_t size, CUmem_range_attribute attribute,
                         struct range range)
{
    TRY(uvm_check_range(range));
    REQUIRE(data && size && size % sizeof *data == 0);
    REQUIRE(size == sizeof *data || attribute == ATTRIBUTE(ACCESSED_BY));
    bool of_prefetch = attribute == ATTRIBUTE(LAST_PREFETCH_LOCATION) ||
                       attribute >= ATTRIBUTE(LAST_PREFETCH_LOCATION_TYPE);
    CUmemLocation target =
        common_target(range, of_prefetch ? offsetof(struct uvm_block, prefetched)
                                         : offsetof(struct uvm_block, preferred));
    switch (attribute) {
    case ATTRIBUTE(READ_MOSTLY):
        *data = all_have(range, offsetof(struct uvm_block, read_mostly));
        return CUDA_SUCCESS;
    case ATTRIBUTE(ACCESSED_BY):
        list_users(range, data, size / sizeof *data);
        return CUDA_SUCCESS;
    case ATTRIBUTE(PREFERRED_LOCATION):
    case ATTRIBUTE(LAST_PREFETCH_LOCATION):
        *data = target.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? CU_DEVICE_CPU : target.id;
        return CUDA_SUCCESS;
    case ATTRIBUTE(PREFERRED_LOCATION_TYPE):
    case ATTRIBUTE(LAST_PREFETCH_LOCATION_TYPE):
        *data = (int)target.type;
        return CUDA_SUCCESS;
    case ATTRIBUTE(PREFERRED_LOCATION_ID):
    case ATTRIBUTE(LAST_PREFETCH_LOCATION_ID):
        *data = target.id;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuMemRangeGetAttribute(void *data, size_t dataSize, CUmem_range_attribute attribute,
                                CUdeviceptr devPtr, size_t count)
{
    API_ENTER(NEED_CONTEXT);
    return describe(data, dataSize, attribute, (struct range){devPtr, count});
}

CUresult cuMemRangeGetAttributes(void **data, size_t *dataSizes, CUmem_range_attribute *attributes,
                                 size_t numAttributes, CUdeviceptr devPtr, size_t count)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(data && dataSizes && attributes && numAttributes);
    for (size_t i = 0; i < numAttributes; i++)
        TRY(describe(data[i], dataSizes[i], attributes[i], (struct range){devPtr, count}));
    return CUDA_SUCCESS;
}
