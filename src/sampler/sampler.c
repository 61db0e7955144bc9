#include "sampler/sampler.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/options.h"
#include "base/thread.h"
#include "engine/courier.h"
#include "engine/gate.h"
#include "heap/exports.h"
#include "heap/handles.h"
#include "heap/retire.h"
#include "policy/duty.h"
#include "sampler/balance.h"
#include "sampler/bulletin.h"
#include "sampler/faults.h"
#include "sampler/hierarchy.h"
#include "sampler/listen.h"
#include "sampler/obstacles.h"
#include "sampler/park.h"
#include "sampler/pinning.h"
#include "sampler/plots.h"
#include "sampler/probes.h"
#include "sampler/rehearse.h"
#include "sampler/samples.h"
#include "sampler/signals.h"
#include "sampler/stage.h"
#include "sampler/tables.h"
#include "tiers/hbm.h"
#include "tiers/tier.h"

#define TICK (10 * MILLISECOND)

/* While faults are steering placement, and while only an eviction could bring news. */
#define BRISK_TICK (2 * MILLISECOND)
#define IDLE_TICK (250 * MILLISECOND)

/* Studying the job takes this small a part of a core. Listening alone may go on at the second while
 * the rest pays for a long review, since a full ring drops launches. */
#define STUDY_PART 32
#define LISTENING_PART 64
#define DUTY_MEMORY (2 * SECOND)

/* A job that is steered uses all that it gets, and is the faster for it. It may save up less, so
 * that its share over a few seconds is no larger. */
#define STEERING_PART 26
#define STEERING_MEMORY (SECOND / 2)

/* A schedule's first laps each want a review, and may be too short to pay for one. They draw on a
 * reserve, which fills slowly. */
#define RESERVE_PART 256
#define RESERVE_MEMORY (64 * SECOND)

/* No move is charged more than this, so that it blinds the sampler only for a short while. */
#define DEAREST_MOVE (DUTY_MEMORY / STUDY_PART)

/* A job that has a new schedule, or for which this part of the card has just moved, is not steady
 * and owes nothing. What may be a job's habit counts only once in so long. */
#define UPHEAVAL_PART 4
#define USUAL_UPHEAVALS (10 * SECOND)

static struct lock lock = LOCK(sampler);
static pthread_cond_t changed;
static bool started, stopping, working, summoned;
static bool noticed;        /* since the round began */
static device_set spilling; /* likewise: those on which an allocation has spilled */
static uint64_t hurries_asked, hurries_served;
static bool had_upheaval; /* in this round */
static struct duty study = {.part = STUDY_PART, .memory = DUTY_MEMORY};
static struct duty listening = {.part = LISTENING_PART, .memory = DUTY_MEMORY};
static struct duty reserve = {.part = RESERVE_PART, .memory = RESERVE_MEMORY};

/* What a round is for, beyond the chores that cannot wait. */
struct round {
    bool urgent;   /* a call is waiting for it */
    bool studies;  /* the job, to decide where its data should be */
    bool informed; /* it has read the timings, which a move would spoil */
};

static bool may_move(const struct device *device)
{
    return options_get()->policy == POLICY_AUTO && device_spilled(device);
}

static bool is_steered(void)
{
    return faults_are_steering() || tables_are_steering();
}

static void note_upheaval(bool may_be_habit)
{
    static uint64_t last;
    uint64_t now = wall_now();
    if (may_be_habit && now - last < USUAL_UPHEAVALS)
        return;
    last = may_be_habit ? now : last;
    had_upheaval = true;
}

/* These two return whether anything moved. */
static bool balance(struct device *device, struct round round, bool urgent)
{
    uint64_t moving = engine_moving_time, bytes = balance_device(device, urgent);
    if (bytes >= device->capacity / UPHEAVAL_PART)
        note_upheaval(is_steered());
    if (is_steered() && !round.urgent)
        duty_defer(&study, MIN(engine_moving_time - moving, DEAREST_MOVE));
    return bytes;
}

static bool place(struct device *device, struct round round)
{
    balance_follow_driver(device);
    if (tables_need_calm() && !round.urgent && !hbm_deficit(device))
        return false;
    bool urgent = faults_review(device) || round.urgent;
    urgent |= plots_want_move(device);
    bool moved = !device->parked && rehearse_device(device, round.urgent);
    if (moved)
        note_upheaval(true);
    /* A parked job, like a staged one, is left where it has been put. */
    enum say say = device->parked ? SAY_STAGING : rehearse_say(device);
    if (say == SAY_STAGING && (device->parked || stage_script(device)))
        return moved;
    bool at_leisure = may_move(device) && round.informed;
    if (say == SAY_HEAT && (at_leisure || urgent))
        moved |= balance(device, round, urgent);
    if (at_leisure && !moved && !round.urgent && rehearse_allows_spreading(device))
        moved = balance_spread(device);
    if (at_leisure && !moved && !urgent)
        moved = hierarchy_sort(device, say == SAY_HEAT);
    if (say != SAY_STAGING)
        probes_make(device);
    return moved;
}

/* Returns whether the device needs another round. */
static bool tend(struct device *device, struct round round)
{
    retire_collect(device, MILLISECOND);
    if (!device->has_spilled && !faults_have_news(device))
        return retire_is_pending(device);
    device_enter(device, NULL);
    if (round.urgent)
        handles_reshape(device);
    bool moved = hierarchy_evacuate(device);
    gate_tell(moved ? NULL : &listen_at_the_gate);
    if (round.studies)
        moved |= place(device, round);
    gate_tell(NULL);
    tables_follow_moves(device, moved);
    bool tending = tiers_tend(device);
    device_leave(device);
    if (moved)
        listen_after_move();
    if (device->managed && may_move(device) && !signals_are_wanted())
        sampler_notice(device);
    return may_move(device) || tending || !round.studies || retire_is_pending(device);
}

/* Moves are the job's own gain, and the link limits them. Only those that never end are charged.
 * Nor may a log keep a job from being learnt. */
static uint64_t study_time(void)
{
    return thread_time() - engine_moving_time - samples_outlook_time();
}

static void listen_to_launches(bool *faulted)
{
    if (*faulted)
        listen_after_fault();
    *faulted = false;
    listen_gather();
}

/* Tables are read in every study too, since a move may be waiting for them. Returns whether the
 * timings have been read. */
static bool listen_if_due(bool studies, uint64_t now)
{
    static uint64_t next_listen;
    static bool faulted;
    faulted = (faults_gather() || faulted) && signals_are_wanted();
    bool is_due = now >= next_listen && (studies || duty_allows_work(&listening, now));
    if (!studies && !is_due)
        return false;
    uint64_t began = thread_time();
    tables_gather();
    if (is_due && signals_are_wanted()) {
        listen_to_launches(&faulted);
        next_listen = now + TICK;
    }
    if (!studies) {
        uint64_t worked = thread_time() - began;
        duty_charge(&listening, worked, now);
        duty_defer(&study, worked);
    }
    return is_due;
}

static bool is_learning(void)
{
    DEVICE_FOREACH (device) {
        if (rehearse_is_learning(device))
            return true;
    }
    return false;
}

/* Null if nothing can pay for a study now. */
static struct duty *find_payer(uint64_t now)
{
    study.part = is_steered() ? STEERING_PART : STUDY_PART;
    study.memory = is_steered() ? STEERING_MEMORY : DUTY_MEMORY;
    if (duty_allows_work(&study, now))
        return &study;
    return is_learning() && duty_allows_work(&reserve, now) ? &reserve : NULL;
}

/* `waking` is the processor time that the pause before it took. */
static bool run_round(bool urgent, uint64_t waking)
{
    bool again = park_tend();
    if (park_has_holes())
        return again;
    uint64_t began = study_time(), now = wall_now();
    struct duty *payer = find_payer(now);
    struct round round = {.urgent = urgent, .studies = urgent || payer};
    round.informed = listen_if_due(round.studies, now);
    exports_collect();
    again |= exports_are_kept();
    DEVICE_FOREACH (device)
        again |= tend(device, round);
    obstacles_report();
    samples_tend();
    bulletin_tend();
    /* Were chores and calls charged too, they could put off every study for ever. */
    if (payer && !urgent)
        duty_charge(payer, waking + study_time() - began, now);
    if (had_upheaval)
        duty_forgive(&study);
    had_upheaval = false;
    return again;
}

/* Under the lock, so that a spill's notice cannot fall between the look and the store. */
static bool stop_listening(void)
{
    DEVICE_FOREACH (device) {
        if (may_move(device))
            return false;
    }
    return !park_is_listening() && atomic_exchange(&signals_wanted, false);
}

static uint64_t next_tick(uint64_t now)
{
    if (!is_steered())
        return now + TICK;
    return MIN(MAX(now + BRISK_TICK, study.paid_at), now + TICK);
}

static void pause_between_rounds(bool again)
{
    uint64_t began = wall_now();
    while (!stopping && !spilling && !summoned && hurries_asked == hurries_served) {
        bool idle = !again && !noticed;
        uint64_t next = idle ? began + IDLE_TICK : next_tick(began);
        uint64_t rest = noticed ? 0 : park_rest();
        struct timespec until = wall_timespec(MAX(next, began + rest));
        if (idle && !faults_are_heard())
            pthread_cond_wait(&changed, &lock.mutex);
        else if (pthread_cond_timedwait(&changed, &lock.mutex, &until))
            return;
    }
}

static void pin_ahead(device_set devices)
{
    DEVICE_FOREACH (device) {
        if (devices & DEVICE_BIT(device->ordinal))
            pinning_run_ahead(device);
    }
}

static void *run(void *unused)
{
    (void)unused;
    driver_relax();
    lock_take(&lock);
    for (uint64_t paused = thread_time(); !stopping;) {
        uint64_t waking = thread_time() - paused;
        uint64_t asked = hurries_asked;
        bool urgent = asked != hurries_served && options_get()->policy == POLICY_AUTO;
        bool resting = stop_listening();
        working = true;
        noticed = summoned = false;
        device_set spilt = spilling;
        spilling = 0;
        lock_give(&lock);
        pin_ahead(spilt);
        if (resting)
            listen_rest();
        bool again = run_round(urgent, waking) || signals_are_wanted();
        paused = thread_time();
        lock_take(&lock);
        working = false;
        hurries_served = asked;
        pthread_cond_broadcast(&changed);
        pause_between_rounds(again);
    }
    lock_give(&lock);
    return NULL;
}

static bool start_thread(void)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &attributes);

    if (thread_start(run, "vrampool"))
        return true;
    MESSAGE_ONCE("cannot start a thread, so spilled data stays where it is");
    return false;
}

static void wake(const struct device *device)
{
    lock_take(&lock);
    started = started || (!stopping && start_thread());
    if (started && device && may_move(device))
        atomic_store(&signals_wanted, true);
    if (started && !noticed) {
        noticed = true;
        pthread_cond_broadcast(&changed);
    }
    lock_give(&lock);
}

void sampler_notice(struct device *device)
{
    if (device->has_spilled || retire_is_pending(device) || exports_are_kept())
        wake(device);
}

bool sampler_summon(void)
{
    wake(NULL);
    lock_take(&lock);
    bool is_heard = summoned = started && !stopping;
    if (is_heard)
        pthread_cond_broadcast(&changed);
    lock_give(&lock);
    return is_heard;
}

void sampler_notice_spill(struct device *device)
{
    sampler_notice(device);
    lock_take(&lock);
    if (started && !device->managed) {
        spilling |= DEVICE_BIT(device->ordinal);
        pthread_cond_broadcast(&changed);
    }
    lock_give(&lock);
}

static void follow_once(void)
{
    if (faults_start())
        wake(NULL);
}

void sampler_follow_faults(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, follow_once);
}

void sampler_await_evacuation(void)
{
    lock_take(&lock);
    if (started) {
        uint64_t ticket = ++hurries_asked;
        pthread_cond_broadcast(&changed);
        while (!stopping && hurries_served < ticket)
            pthread_cond_wait(&changed, &lock.mutex);
    }
    lock_give(&lock);
}

void sampler_await_round(void)
{
    if (options_get()->policy == POLICY_AUTO)
        sampler_await_evacuation();
}

void sampler_stop(void)
{
    park_stop();
    pinning_stop();
    gate_stop_moves();
    couriers_stop();
    lock_take(&lock);
    stopping = true;
    if (started)
        pthread_cond_broadcast(&changed);
    /* exit may come from a signal handler, on a thread that holds a lock which the round needs. */
    struct timespec until = wall_timespec(wall_now() + PATIENCE_AT_EXIT);
    while (working && !pthread_cond_timedwait(&changed, &lock.mutex, &until))
        continue;
    lock_give(&lock);
}
