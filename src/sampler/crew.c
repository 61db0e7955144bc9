#include "sampler/crew.h"

#include "base/size.h"
#include "engine/courier.h"
#include "engine/gate.h"
#include "heap/index.h"
#include "sampler/signals.h"
#include "telemetry/counters.h"
#include "tiers/hbm.h"

/* Under the managed engine, what comes in waits for what leaves, so only one direction is busy for
 * a turn's first batch. The calls for this much take a fifth of its time on the link. */
#define BATCH_BYTES (16 * MIB)
#define BATCH_PART 128

/* A turn with no end is another thread's that has yet to launch, until so many have followed it. */
#define MOST_UNLAUNCHED 8

static size_t list_batch(const struct crew *crew, struct device *device, uint64_t most)
{
    uint64_t room = hbm_tier.room(device);
    index_hold();
    size_t count = script_batch(crew->script, device, room, most);
    index_release();
    signals_turns += count > 0;
    return count;
}

uint64_t stage_count_moves(const struct move *moves, size_t count, bool staged)
{
    uint64_t total = 0;
    for (const struct move *move = moves; move < moves + count; move++) {
        uint64_t bytes = move->done ? chunk_size(move->range, move->chunk) : 0;
        bool in = move->to == TIER_HBM;
        counter_add(COUNTER_moves, move->done);
        counter_add(in ? COUNTER_moved_in_bytes : COUNTER_moved_out_bytes, bytes);
        counter_add(in ? COUNTER_staged_in_bytes : COUNTER_staged_out_bytes, staged ? bytes : 0);
        total += bytes;
    }
    return total;
}

static uint64_t account(const struct crew *crew, size_t count)
{
    script_moved(crew->script, count, crew->sent);
    return stage_count_moves(crew->script->moves, count, true);
}

void crew_refill(struct crew *crew, struct device *device)
{
    if (!gate_may_close() || !script_choose(crew->script, hbm_tier.room(device), crew->begun))
        return;
    size_t count = list_batch(crew, device, UINT64_MAX);
    struct move_costs costs =
        count ? engine_move(device, crew->script->moves, count) : (struct move_costs){0};
    uint64_t bytes = account(crew, count);
    if (!bytes)
        return;
    crew->progress.costs = costs;
    crew->progress.moves = count;
    crew->progress.bytes = bytes;
}

static bool drops_unused(const struct script *script, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct staged *staged = &script->staged[script->moved[i]];
        if (script->moves[i].to != TIER_HBM && staged->unused)
            return true;
    }
    return false;
}

void crew_follow(struct crew *crew, struct device *device, uint64_t through)
{
    for (crew->followed = MAX(crew->followed, crew->finished); crew->followed < through;) {
        struct turn *turn = turn_of(crew, crew->followed + 1);
        if (!turn->end && through - crew->followed < MOST_UNLAUNCHED)
            return;
        crew->followed++;
        if (turn->end)
            courier_pause(device, turn->end);
        turn->ticket = courier_send(device);
    }
}

void crew_send_ahead(struct crew *crew, struct device *device)
{
    struct script *script = crew->script;
    script_choose(script, hbm_tier.room(device), crew->followed);
    while (script->next_wanted < script->wanted_count) {
        struct transit *transit = batch_of(crew, crew->sent + 1);
        size_t count =
            ahead_prepare(crew->context, transit)
                ? list_batch(crew, device, MIN(device->capacity / BATCH_PART + 1, BATCH_BYTES))
                : 0;
        if (!count)
            return;
        crew->sent++;
        /* What an earlier script sent for may still be on its way, and this one cannot tell. */
        bool hasty = crew->resumed || drops_unused(script, count);
        ahead_exchange(device, script->moves, count, hasty, transit);
        crew->resumed = false;
        if (!account(crew, count))
            return;
    }
}
