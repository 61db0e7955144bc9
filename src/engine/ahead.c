#include "engine/ahead.h"

#include "base/tables.h"
#include "engine/courier.h"
#include "engine/managed.h"
#include "engine/runs.h"
#include "tiers/hbm.h"

/* The events around the copies' leaving also span our calls, for which the idle stream waits. */
#define CALLS_SECONDS 1e-4

bool ahead_prepare(struct context *context, struct transit *transit)
{
    CUevent *events[] = {&transit->dropping, &transit->dropped, &transit->left, &transit->arrived};
    for (size_t i = 0; i < sizeof events / sizeof events[0]; i++) {
        if (!*events[i] && event_take_or_create(context, events[i]))
            return false;
    }
    return !context_stock(context, 0);
}

static struct chunk *chunk_of(const struct move *move)
{
    return &move->range->chunks[move->chunk];
}

static struct extent extent_of(const struct range *range, size_t first, size_t count)
{
    return (struct extent){range->base + chunk_offset(range, first), chunk_offset(range, count)};
}

/* Of a chunk's copies, the one at its preferred location outlives the advice. A copy still prefers
 * where it came from. */
static void let_go(struct device *device, struct extent extent, bool copy)
{
    if (!copy || tier_count > TIER_HOST + 1)
        courier_advise(device, extent, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU);
    if (copy)
        courier_advise(device, extent, CU_MEM_ADVISE_UNSET_READ_MOSTLY, CU_DEVICE_CPU);
}

/* For a copy this has nothing to do, unless it was written. */
static void send_out(struct device *device, struct extent extent, bool copy)
{
    (void)copy;
    courier_prefetch(device, extent, CU_DEVICE_CPU, LANE_OUT);
}

static void send_in(struct device *device, struct extent extent, bool copy)
{
    CUmem_advise advice =
        copy ? CU_MEM_ADVISE_SET_READ_MOSTLY : CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
    courier_advise(device, extent, advice, device->ordinal);
    courier_prefetch(device, extent, device->ordinal, LANE_IN);
}

/* Which of a turn's moves go together. */
struct pass {
    void (*act)(struct device *device, struct extent extent, bool copy);
    enum tier to;
    bool copies;
    uint64_t room;
};

static bool joins(struct pass *pass, const struct move *move)
{
    bool in = move->to == TIER_HBM, copy = in ? move->copy : chunk_of(move)->copy;
    uint64_t bytes = chunk_size(move->range, move->chunk);
    if (move->done || move->to != pass->to || copy != pass->copies || bytes > pass->room ||
        !managed_back(move->range, move->chunk))
        return false;
    /* A move ends a probe. */
    if (chunk_of(move)->exposed)
        courier_advise(move->range->device, extent_of(move->range, move->chunk, 1),
                       CU_MEM_ADVISE_SET_ACCESSED_BY, move->range->device->ordinal);
    chunk_of(move)->exposed = false;
    pass->room -= bytes;
    return true;
}

/* Returns the bytes sent. */
static uint64_t send_pass(struct device *device, struct move *moves, size_t count, struct pass pass)
{
    uint64_t sent = 0;
    for (size_t first = 0, end; first < count; first = MAX(end, first + 1)) {
        const struct move *head = &moves[first];
        for (end = first; end < count && moves[end].range == head->range &&
                          moves[end].chunk == head->chunk + (end - first) &&
                          joins(&pass, &moves[end]);)
            end++;
        struct extent extent = extent_of(head->range, head->chunk, end - first);
        if (end > first)
            pass.act(device, extent, pass.copies);
        if (pass.act == let_go)
            continue;
        for (struct move *move = &moves[first]; move < &moves[end]; move++) {
            managed_commit(move);
            chunk_of(move)->copy = pass.copies && pass.to == TIER_HBM;
        }
        sent += extent.bytes;
    }
    return sent;
}

static void order_lanes(struct device *device, enum lane first, CUevent event)
{
    courier_record(device, event, first);
    courier_hold_up(device, first == LANE_IN ? LANE_OUT : LANE_IN, event);
}

/* What comes in waits for what leaves, or the driver would make the room by evicting whatever came
 * earliest. The directions still overlap, since the last turn's chunks are on their way in. */
void ahead_exchange(struct device *device, struct move *moves, size_t count, bool hasty,
                    struct transit *transit)
{
    if (hasty)
        order_lanes(device, LANE_IN, transit->arrived);
    send_pass(device, moves, count, (struct pass){let_go, TIER_HOST, true, UINT64_MAX});
    courier_record(device, transit->dropping, LANE_OUT);
    uint64_t dropped =
        send_pass(device, moves, count, (struct pass){send_out, TIER_HOST, true, UINT64_MAX});
    courier_record(device, transit->dropped, LANE_OUT);
    transit->copies_bytes = hasty ? 0 : dropped;
    send_pass(device, moves, count, (struct pass){let_go, TIER_HOST, false, UINT64_MAX});
    send_pass(device, moves, count, (struct pass){send_out, TIER_HOST, false, UINT64_MAX});
    order_lanes(device, LANE_OUT, transit->left);
    uint64_t room = hbm_tier.room(device);
    uint64_t sent = send_pass(device, moves, count, (struct pass){send_in, TIER_HBM, true, room});
    sent += send_pass(device, moves, count, (struct pass){send_in, TIER_HBM, false, room - sent});
    device->sent_in += sent;
    transit->sent_in = device->sent_in;
    courier_record(device, transit->arrived, LANE_IN);
    transit->ticket = courier_send(device);
}

void ahead_note_arrival(struct device *device, const struct transit *transit)
{
    device->arrived_in = MAX(device->arrived_in, transit->sent_in);
}

bool ahead_found_written(const struct transit *transit, double link_rate)
{
    double seconds;
    return transit->copies_bytes && !event_seconds(transit->dropping, transit->dropped, &seconds) &&
           seconds > (double)transit->copies_bytes / 2 / link_rate + CALLS_SECONDS;
}

static void settle_run(const struct device *device, struct extent extent)
{
    memory_advise(extent, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, device->ordinal);
    memory_advise(extent, CU_MEM_ADVISE_UNSET_READ_MOSTLY, device->ordinal);
    memory_advise(extent, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, device->ordinal);
}

void ahead_settle(struct device *device)
{
    courier_finish(device, COURIER_PATIENCE);
    if (device->arrived_in < device->sent_in && device->context->lanes[LANE_IN])
        lane_await(device->context, LANE_IN);
    device->arrived_in = device->sent_in;
    struct range *range;
    DL_FOREACH (device->ranges, range) {
        for (size_t first = 0, end; first < range->chunk_count; first = end + 1) {
            for (end = first; end < range->chunk_count && range->chunks[end].copy; end++)
                range->chunks[end].copy = false;
            if (end > first && !range_is_dead(range))
                settle_run(device, extent_of(range, first, end - first));
        }
    }
}
