#include "engine/gate.h"

#include "base/deadline.h"
#include "base/lock.h"
#include "base/message.h"
#include "driver/drain.h"
#include "engine/capture.h"
#include "telemetry/counters.h"

#include <linux/membarrier.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_PATIENCE (500 * MILLISECOND)
#define MOST_DOUBLINGS 6
#define STOP_CHECK (20 * MILLISECOND)

THREAD_LOCAL struct member *gate_seat;
atomic_bool gate_closed;

static struct roster seats;
static struct lock lock = LOCK(gate);
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static atomic_bool stopped;
static atomic_uint waiters;
static atomic_bool closer_must_fence;
static bool (*audit)(void);

static _Atomic uint64_t not_before;
static THREAD_LOCAL uint64_t expected;
static THREAD_LOCAL const struct gate_listener *told;

/* The closer's. */
static unsigned timeouts; /* recent ones, which set the deadline */
static uint64_t closed_since, patience, deadline;
static uint64_t working_at; /* when the GPUs were last known to be getting on with their queues */

/* A thread that was cancelled here would take the lock with it. */
static void await_opening(void)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    while (atomic_load(&gate_closed))
        pthread_cond_wait(&opened, &lock.mutex);
    pthread_setcancelstate(cancel_state, NULL);
}

void gate_wait(struct seat *seat)
{
    lock_take(&lock);
    atomic_store(&seat->depth, 0);
    waiters++;
    seat->waits = true;
    await_opening();
    seat->waits = false;
    waiters--;
    /* The gate closes only under the lock, so the next closer sees this. */
    atomic_store(&seat->depth, 1);
    lock_give(&lock);
}

bool gate_is_awaited(void)
{
    return waiters;
}

static long membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0);
}

static bool has_membarrier(void)
{
    long commands = membarrier(MEMBARRIER_CMD_QUERY);
    return commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED;
}

struct seat *gate_take_seat(void)
{
    static THREAD_LOCAL struct seat unlisted;
    roster_join(&seats, sizeof(struct seat), &gate_seat);
    struct seat *seat = (struct seat *)gate_seat;
    if (seat) {
        seat->fenced_by_closer = has_membarrier();
        if (seat->fenced_by_closer)
            atomic_store(&closer_must_fence, true);
        return seat;
    }
    /* No closer can see this seat, so none may come. */
    atomic_store(&stopped, true);
    gate_seat = &unlisted.member;
    return &unlisted;
}

uint64_t gate_total(enum tally tally)
{
    uint64_t total = 0;
    ROSTER_FOREACH (&seats, member)
        total += atomic_load(&((struct seat *)member)->tallies[tally]);
    return total;
}

void gate_stop_moves(void)
{
    atomic_store(&stopped, true);
    gate_leave(gate_enter());
}

bool gate_sees_all_work(void)
{
    if (!atomic_load(&stopped) && audit && !audit())
        atomic_store(&stopped, true);
    return !atomic_load(&stopped);
}

void gate_set_audit(bool (*all_work_passes)(void))
{
    audit = all_work_passes;
}

bool gate_may_close(void)
{
    return !atomic_load(&stopped) && !capture_is_open() && wall_now() >= not_before;
}

void gate_end_rest(void)
{
    not_before = 0;
}

static void shut(void)
{
    lock_take(&lock);
    await_opening();
    atomic_store(&gate_closed, true);
    lock_give(&lock);
}

void gate_open(void)
{
    uint64_t now = wall_now();
    counter_add(COUNTER_gate_closed_ns, now - closed_since);
    counter_add(COUNTER_gate_lost_ns, now - working_at);
    lock_take(&lock);
    atomic_store(&gate_closed, false);
    lock_give(&lock);
    pthread_cond_broadcast(&opened);
}

static bool fence_all_threads(void)
{
    if (!atomic_load(&closer_must_fence) ||
        (!membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
         !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)))
        return true;
    MESSAGE_ONCE("the kernel refused membarrier, so spilled data stays where it is");
    atomic_store(&stopped, true);
    return false;
}

static bool holds_an_idle_thread(void)
{
    bool holds = false;
    lock_take(&lock);
    ROSTER_FOREACH (&seats, member) {
        const struct seat *seat = (struct seat *)member;
        holds |= seat->waits && !(seat->has_stream && told->has_work(seat->stream));
    }
    lock_give(&lock);
    return holds;
}

static bool may_wait(void)
{
    if (told && wall_now() >= deadline && told->sees_progress() && !holds_an_idle_thread()) {
        working_at = wall_now();
        deadline = working_at + patience;
    }
    return wall_now() < deadline && !atomic_load(&stopped);
}

static bool seats_empty(void)
{
    ROSTER_FOREACH (&seats, member) {
        while (atomic_load(&((struct seat *)member)->depth)) {
            if (!may_wait())
                return false;
            deadline_pause(closed_since, deadline);
        }
    }
    return true;
}

/* Every GPU, not only those with access: a copy on any of them may name the chunk. A job that had a
 * long queue last time will have one again, so that wait begins as if it had lasted a while. */
static bool drained(void)
{
    static bool was_long;
    struct drain drain;
    CUresult result;
    while ((result = drain_begin(&drain, 0)) == CUDA_ERROR_NOT_READY) {
        drain_end(&drain);
        if (!may_wait())
            return false;
        deadline_pause(closed_since, deadline);
    }
    if (!result) {
        uint64_t began = drain.since;
        drain.since -= was_long ? 4 * DEADLINE_SPIN : 0;
        do
            result = drain_wait(&drain, ALL_DEVICES, MIN(deadline, wall_now() + STOP_CHECK));
        while (result == CUDA_ERROR_NOT_READY && may_wait());
        was_long = wall_now() - began > DEADLINE_SPIN;
    }
    drain_end(&drain);
    return result == CUDA_SUCCESS;
}

/* The work may only be long, so the next deadline is later. Or it may be waiting for something that
 * we hold, and then each try stalls the job: so the rests between tries grow faster still. */
static void back_off(void)
{
    counter_add(COUNTER_gate_timeouts, 1);
    timeouts = MIN(timeouts + 1, MOST_DOUBLINGS);
    if (timeouts > 1)
        not_before = wall_now() + (FIRST_PATIENCE << (2 * timeouts - 2));
}

void gate_expect(uint64_t nanoseconds)
{
    expected = MIN(nanoseconds, FIRST_PATIENCE << MOST_DOUBLINGS);
}

void gate_tell(const struct gate_listener *listener)
{
    told = listener;
}

bool gate_close(void)
{
    shut();
    working_at = closed_since = wall_now();
    patience = MAX(FIRST_PATIENCE << timeouts, expected);
    deadline = closed_since + patience;
    counter_add(COUNTER_gate_closings, 1);
    bool quiet = fence_all_threads() && seats_empty() && !capture_is_open() && drained();
    bool is_safe = quiet && gate_sees_all_work();
    uint64_t now = wall_now();
    working_at = quiet ? now : working_at;
    if (is_safe) {
        if (timeouts && now - closed_since < patience / 4)
            timeouts--;
        if (told)
            told->when_quiet();
        return true;
    }
    if (now >= deadline)
        back_off();
    gate_open();
    return false;
}
