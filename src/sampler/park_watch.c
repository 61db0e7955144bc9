#include "sampler/park_watch.h"

#include "base/futex.h"
#include "engine/gate.h"
#include "sampler/handover.h"
#include "sampler/sampler.h"
#include "telemetry/board.h"

atomic_bool watch_armed;

static struct lock lock = LOCK(park);
static _Atomic uint32_t changes;
static _Atomic enum phase phase;
static _Atomic CUresult failure;
static _Atomic uint64_t used_at;
static atomic_bool wake_wanted, all_wanted, ended;
static uint64_t starts, wakes;

static struct {
    bool is_on;
    uint64_t count, ration;
} launches;

static struct desk {
    struct room_request asked;
    uint64_t served;
    bool made_room;
} desks[MAX_DEVICES];

CUresult watch_failure(void)
{
    return failure;
}

void watch_note_use(void)
{
    used_at = wall_now();
}

/* No condition variable, since a waiter may be cancelled, or exit from a signal handler. */
static void await_change(void)
{
    uint32_t seen = changes;
    lock_give(&lock);
    if (!ended)
        futex_await(&changes, seen, DEADLINE_NEVER);
    lock_take(&lock);
}

/* A call is let through by the wake that it asked for, even if the job is parked again by the time
 * that its thread runs: the gate and the seal keep it safe. */
CUresult watch_use(enum call_kind kind)
{
    if (gate_is_entered() || ended)
        return failure;
    lock_take(&lock);
    watch_note_use();
    if (phase == PHASE_AWAKE && !launches.is_on)
        watch_armed = false;
    bool all = kind == CALL_NEEDS_ALL ||
               (kind == CALL_LAUNCH && phase == PHASE_STARTED && launches.count >= launches.ration);
    if (phase == PHASE_PARKED || (phase == PHASE_STARTED && all)) {
        const uint64_t *count = all ? &wakes : &starts;
        all_wanted |= all;
        wake_wanted = true;
        sampler_summon();
        for (uint64_t before = *count; *count == before && !ended;)
            await_change();
    }
    launches.count += kind == CALL_LAUNCH;
    lock_give(&lock);
    return failure;
}

bool watch_request_room(struct device *device, uint64_t bytes)
{
    if (phase != PHASE_AWAKE && !watch_use(CALL_NEEDS_ALL)) /* since the call began */
        return true;
    if (!handover_has_rivals(device) || gate_is_entered())
        return false;
    struct desk *desk = &desks[device->ordinal];
    lock_take(&lock);
    desk->asked.bytes += MIN(bytes, device->capacity);
    uint64_t ticket = ++desk->asked.ticket;
    bool is_heard = sampler_summon();
    while (is_heard && desk->served < ticket && !ended)
        await_change();
    bool made_room = desk->made_room;
    lock_give(&lock);
    return made_room;
}

struct room_request watch_requested(const struct device *device)
{
    lock_take(&lock);
    struct room_request request = desks[device->ordinal].asked;
    lock_give(&lock);
    return request;
}

void watch_answer(const struct device *device, struct room_request request, bool made_room)
{
    struct desk *desk = &desks[device->ordinal];
    lock_take(&lock);
    desk->asked.bytes -= request.bytes;
    desk->served = request.ticket;
    desk->made_room = made_room;
    lock_give(&lock);
    futex_announce(&changes);
}

enum phase watch_phase(void)
{
    return phase;
}

void watch_set_phase(enum phase next)
{
    lock_take(&lock);
    static const enum board_parking shown[] = {[PHASE_AWAKE] = BOARD_AWAKE,
                                               [PHASE_PARKED] = BOARD_PARKED,
                                               [PHASE_STARTED] = BOARD_AWAKE,
                                               [PHASE_LOST] = BOARD_LOST};
    board_show_parking(shown[next]);
    phase = next;
    watch_armed = true;
    if (next == PHASE_AWAKE || next == PHASE_LOST) {
        all_wanted = false;
        wakes++;
    }
    if (next != PHASE_PARKED) {
        wake_wanted = all_wanted;
        starts++;
    }
    lock_give(&lock);
    futex_announce(&changes);
}

void watch_lose(CUresult with)
{
    failure = with;
    watch_set_phase(PHASE_LOST);
}

bool watch_wants_wake(void)
{
    return wake_wanted;
}

bool watch_wants_all(void)
{
    return all_wanted;
}

void watch_begin_count(uint64_t ration)
{
    lock_take(&lock);
    launches.is_on = true;
    launches.count = 0;
    launches.ration = ration;
    lock_give(&lock);
}

uint64_t watch_end_count(void)
{
    lock_take(&lock);
    launches.is_on = false;
    uint64_t count = launches.count;
    lock_give(&lock);
    return count;
}

uint64_t watch_used_at(void)
{
    if (!watch_armed)
        watch_armed = true;
    return used_at;
}

/* With no lock, since exit may come from a signal handler on a thread that holds it. */
void watch_end(bool has_holes)
{
    if (has_holes)
        failure = CUDA_ERROR_DEINITIALIZED;
    ended = true;
    futex_announce(&changes);
}

bool watch_has_ended(void)
{
    return ended;
}
