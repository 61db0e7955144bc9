/* What the engines have in common. */
#include "engine/engine.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/size.h"
#include "base/tables.h"

#include <stdlib.h>

struct range *range_new(struct device *device, uint64_t bytes)
{
    size_t count = howmany(bytes, device->chunk_bytes);
    struct range *range = calloc(1, sizeof *range + count * sizeof(struct chunk));
    if (range)
        *range = (struct range){
            .device = device, .bytes = bytes, .created_at = wall_now(), .chunk_count = count};
    return range;
}

CUresult range_finish(struct range *range, CUresult result, struct range **created)
{
    if (result) {
        free(range);
        return result;
    }
    DL_APPEND(range->device->ranges, range);
    *created = range;
    return CUDA_SUCCESS;
}

void range_delete(struct range *range)
{
    DL_DELETE(range->device->ranges, range);
    free(range->heat);
    free(range->watches);
    free(range);
}

void engine_leave_and_free(struct device *device)
{
    struct remnant *remnants = device->remnants, *remnant, *next;
    device->remnants = NULL;
    device_leave(device);
    LL_FOREACH_SAFE (remnants, remnant, next) {
        /* A context takes its memory with it, and the address may then be someone else's. */
        if (!remnant->owner->ended && context_push(remnant->owner) == CUDA_SUCCESS) {
            memory_free(remnant->address);
            context_pop();
        }
        free(remnant);
    }
}

void engine_cannot_swap(const struct device *device)
{
    MESSAGE_ONCE(
        "the host budget is full, so hot data cannot change places with cold: it needs %s to spare",
        size_format(device->chunk_bytes).text);
}
