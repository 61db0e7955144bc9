#include "sampler/stage.h"

#include "base/thread.h"
#include "engine/capture.h"
#include "engine/courier.h"
#include "engine/gate.h"
#include "heap/index.h"
#include "sampler/crew.h"
#include "sampler/cues.h"
#include "sampler/signals.h"

#include <stdlib.h>

/* Under the managed engine, the thread gets at most this many cues ahead of the GPU. */
#define MOST_LEAD 16

/* The work that a cue waits for may itself be waiting for a later submission. So it is given this
 * long, beyond the time of a lap without staging. */
#define PATIENCE (500 * MILLISECOND)

static struct crew crews[MAX_DEVICES];

_Atomic device_set stage_devices;

static void time_lap(struct crew *crew, struct turn *turn)
{
    CUevent before = crew->records->lap_start;
    if (before && event_seconds(before, turn->start, &crew->progress.lap))
        crew->progress.lap = 0;
    crew->records->lap_start = turn->start;
    turn->start = before;
}

/* A launch that has not ended is taken to have cost nothing: those that did move have been waited
 * for. */
static void finish_turn(struct crew *crew)
{
    struct turn *turn = turn_of(crew, ++crew->finished);
    double seconds;
    if (!turn->end || event_seconds(turn->start, turn->end, &seconds))
        seconds = 0;
    if (turn->in_place > 0)
        verdict_add(&crew->verdict, seconds, turn->in_place, crew->script->turn_count);
    if (turn->too_fast > 0 && seconds > 0)
        verdict_end_audit(&crew->verdict, seconds < turn->too_fast, crew->script->turn_count);
    if (turn->on_trial)
        verdict_end_trial(&crew->verdict, seconds);
    if (turn->begins_lap && seconds > 0)
        time_lap(crew, turn);
    event_return(crew->context, turn->start);
    event_return(crew->context, turn->end);
    turn->start = turn->end = NULL;
    crew->checked = MAX(crew->checked, less_or_zero(crew->sent, BATCHES));
    while (seconds > 0 && crew->checked < turn->awaited) {
        const struct transit *transit = batch_of(crew, ++crew->checked);
        ahead_note_arrival(device_get(crew->context->ordinal), transit);
        if (ahead_found_written(transit, crew->script->link_rate))
            script_suspect_writes(crew->script, crew->checked);
    }
}

static void finish_ended(struct crew *crew, const struct device *device, uint64_t through)
{
    for (; crew->finished < through; finish_turn(crew)) {
        const struct turn *turn = turn_of(crew, crew->finished + 1);
        if (!courier_has_made(device, turn->ticket) ||
            (turn->end && event_poll(crew->context, turn->end) == CUDA_ERROR_NOT_READY))
            return;
        crew->stalled = false;
    }
}

/* Returns whether nothing is to move in this turn, so that a stop finds its chunks off the card. */
static bool audit(struct crew *crew, struct turn *turn, bool tells, uint64_t missing)
{
    if (crew->script->is_sure || !verdict_wants_audit(&crew->verdict, crew->script->turn_count) ||
        (!tells && missing))
        return false;
    turn->in_place = 0;
    if (missing)
        turn->too_fast =
            verdict_begin_audit(&crew->verdict, (double)missing / crew->script->link_rate);
    return true;
}

static struct turn *begin_turn(struct crew *crew, const struct stop *stop)
{
    if (crew->begun - crew->finished >= TURNS - 1)
        finish_turn(crew);
    struct turn *turn = turn_of(crew, ++crew->begun);
    crew->verdict.unaudited += stop->count > 0;
    turn->on_trial = stop->count && verdict_begin_trial(&crew->verdict);
    signals_turns += turn->on_trial; /* its timings must not change the loop that is on trial */
    turn->in_place = turn->on_trial || !stop->count ? 0 : stop->in_place;
    turn->too_fast = 0;
    turn->ticket = 0;
    turn->begins_lap = crew->records->lap_left < 0.5 / crew->script->stop_count;
    crew->records->lap_left = turn->begins_lap ? 1 : crew->records->lap_left;
    return turn;
}

/* What a cue has yet to do once it has found its place. */
struct errand {
    const struct script *script;
    uint64_t turn;
    uint64_t patience;
    uint64_t ticket; /* the courier's, for the recording of the events below */
    bool moves, overlaps;
    bool only_waits; /* so that a trial's turns end before their records are needed again */
    bool late;       /* some of this very stop's chunks are off the card */
    bool rests;
    CUevent start;   /* the cue's */
    CUevent arrived; /* for which the launch should wait */
    CUevent calm;    /* and this, before its time begins */
    CUevent settled; /* and this, after it */
};

static CUevent arrival_of(const struct crew *crew, uint64_t batch, struct errand *errand)
{
    if (!batch || batch + BATCHES <= crew->sent)
        return NULL;
    errand->ticket = MAX(errand->ticket, batch_of(crew, batch)->ticket);
    return batch_of(crew, batch)->arrived;
}

/* Marks the current stop's chunks as used, and returns their bytes that are off the card. */
static uint64_t await_arrival(struct crew *crew, const struct device *device, struct errand *errand)
{
    index_hold();
    struct readiness found = script_use(crew->script, device, crew->begun);
    index_release();
    errand->arrived = arrival_of(crew, found.fetched, errand);
    turn_of(crew, crew->begun)->awaited = found.fetched;
    return found.missing;
}

static void resume(struct crew *crew, const struct device *device)
{
    index_hold();
    if (!crew->running)
        script_survey(crew->script, device);
    index_release();
    crew->resumed |= !crew->running;
    crew->running = true;
    crew->progress.cued_at = wall_now();
}

static struct errand take_turn(struct crew *crew, struct device *device, const struct stop *stop)
{
    struct turn *turn = begin_turn(crew, stop);
    resume(crew, device);
    struct errand errand = {
        .script = crew->script,
        .turn = crew->begun,
        .patience = PATIENCE + (uint64_t)(crew->script->in_place * SECOND),
        .overlaps = script_overlaps(crew->script),
        .only_waits = turn->on_trial,
        .rests = stop->rests,
    };
    uint64_t missing = await_arrival(crew, device, &errand);
    errand.late = missing;
    bool is_audited = !turn->on_trial && audit(crew, turn, stop->rereads, missing);
    /* One that waited for moves, or shared the link with them, would seem to reread. */
    if (turn->too_fast > 0)
        errand.calm = arrival_of(crew, crew->sent, &errand);
    errand.moves = !is_audited && (errand.overlaps || (errand.late && gate_may_close()));
    return errand;
}

static void send_ahead(struct crew *crew, struct device *device, struct errand *errand)
{
    if (!courier_hire(device))
        return;
    finish_ended(crew, device, crew->followed);
    crew_follow(crew, device, errand->turn - 1);
    /* What was queued before staging began would fault on a copy. */
    if (crew->resumed) {
        courier_pause(device, errand->start);
        courier_send(device);
    }
    if (crew->finished + MOST_LEAD < errand->turn)
        errand->ticket = MAX(errand->ticket, turn_of(crew, errand->turn - MOST_LEAD)->ticket);
    if (errand->only_waits)
        return;
    crew_send_ahead(crew, device);
    /* Another thread's cue may have made some other stop the current one. */
    if (errand->late && errand->turn == crew->begun)
        await_arrival(crew, device, errand);
    else if (errand->late)
        errand->arrived = arrival_of(crew, crew->sent, errand);
    /* The launches that follow wait for nothing, and would fault on a copy that had yet to come. */
    if (errand->rests)
        errand->settled = arrival_of(crew, crew->sent, errand);
}

static void refill(struct crew *crew, struct device *device, struct errand *errand)
{
    finish_ended(crew, device, errand->turn - 1);
    if (!errand->only_waits)
        crew_refill(crew, device);
}

static void stall(struct crew *crew, struct device *device, struct errand *errand)
{
    finish_ended(crew, device, errand->turn - 1);
    crew->stalled = true;
    crew->verdict.spent += (double)errand->patience / SECOND;
    courier_finish(device, 0);
}

/* A handler that exits or launches would wait for the gate that its thread had closed. */
static void carry_out(const struct cue *cue, struct errand *errand,
                      void (*act)(struct crew *crew, struct device *device, struct errand *errand))
{
    struct device *device = cue->device;
    struct crew *crew = &crews[device->ordinal];
    sigset_t signals = thread_defer_signals();
    device_enter(device, cue->context);
    if (crew->script == errand->script && !crew->verdict.failed && !device->parked) {
        resume(crew, device);
        act(crew, device, errand);
        crew->progress.cued_at = wall_now();
    }
    device_leave(device);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

static bool ends_in_time(const struct context *context, CUevent event, uint64_t patience)
{
    CUstreamCaptureMode mode = driver_relax();
    uint64_t since = wall_now();
    bool in_time = true;
    while (in_time && event_poll(context, event) == CUDA_ERROR_NOT_READY)
        in_time = deadline_pause(since, since + patience);
    driver_restore(mode);
    return in_time;
}

/* An event holds nothing up until the courier has recorded it. */
static void await_courier(const struct cue *cue, struct errand *errand)
{
    if (!courier_await(cue->device, errand->ticket, wall_now() + errand->patience))
        carry_out(cue, errand, stall);
}

/* The long wait is made with no lock and the gate open, since the work may need another thread to
 * go on. */
static void run_errand(const struct cue *cue, struct errand *errand)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    if (errand->overlaps) {
        carry_out(cue, errand, send_ahead);
        await_courier(cue, errand);
    } else {
        bool in_time = ends_in_time(cue->context, errand->start, errand->patience);
        carry_out(cue, errand, in_time ? refill : stall);
    }
    pthread_setcancelstate(cancel_state, NULL);
}

/* A context takes its events with it. */
static bool works_in(struct crew *crew, struct context *context)
{
    if (!crew->context || crew->context->ended) {
        free(crew->records);
        crew->records = calloc(1, sizeof *crew->records);
        crew->context = crew->records ? context : NULL;
        crew->finished = crew->begun;
        crew->stalled = false;
    }
    return crew->context == context;
}

/* Behind a stall there are no cues, since their events would fill the stream. */
static const struct stop *find_stop(struct crew *crew, struct context *context,
                                    const struct sign *sign)
{
    if (!crew->script || crew->verdict.failed || !works_in(crew, context))
        return NULL;
    double before = crew->script->at;
    const struct stop *stop = script_advance(crew->script, sign);
    /* A place that is corrected may go back. */
    double gone = (crew->script->at - before) / crew->script->stop_count;
    crew->records->lap_left -= gone + (gone <= -0.5) - (gone > 0.5);
    if (crew->stalled)
        finish_ended(crew, device_get(context->ordinal), crew->begun);
    crew->stalled &= crew->finished < crew->begun;
    bool is_cue = stop && (stop->count || (stop->prompts && !crew->verdict.trial_unbegun));
    return is_cue && !crew->stalled ? stop : NULL;
}

static void return_events(const struct cue *cue)
{
    event_return(cue->context, cue->start);
    event_return(cue->context, cue->end);
}

/* A call on the program's stream may block while that is full, so none is made under the lock. */
static struct cue cue_by(const struct sign *sign, CUstream stream)
{
    struct context *context = context_current_known();
    if (!context || !(stage_devices & DEVICE_BIT(context->ordinal)) || capture_is_open() ||
        gate_is_entered())
        return (struct cue){0};
    struct device *device = device_get(context->ordinal);
    struct crew *crew = &crews[device->ordinal];
    device_enter(device, context);
    const struct stop *stop = device->parked ? NULL : find_stop(crew, context, sign);
    struct errand errand = stop ? take_turn(crew, device, stop) : (struct errand){0};
    /* What it would take in place was predicted for the stop's own kind. */
    if (stop && sign->subject != stop->words[WORD_KIND])
        turn_of(crew, crew->begun)->in_place = 0;
    struct cue cue = {device, context, .turn = crew->begun};
    device_leave(device);
    if (!stop)
        return (struct cue){0};
    if (!errand.moves)
        await_courier(&cue, &errand);
    if (errand.calm)
        event_hold_up(stream, errand.calm);
    if (event_take_or_create(context, &cue.start) || event_take_or_create(context, &cue.end) ||
        event_record(cue.start, stream)) {
        return_events(&cue);
        return (struct cue){0};
    }
    errand.start = cue.start;
    if (errand.moves)
        run_errand(&cue, &errand);
    if (errand.arrived)
        event_hold_up(stream, errand.arrived);
    cue.settled = errand.settled;
    return cue;
}

struct cue stage_kernel(const struct kernel_call *call, CUstream stream)
{
    struct sign sign;
    return cues_of_kernel(call, &sign) ? cue_by(&sign, stream) : (struct cue){0};
}

struct cue stage_graph(CUgraphExec graph, CUstream stream)
{
    struct sign sign;
    return cues_of_graph(graph, &sign) ? cue_by(&sign, stream) : (struct cue){0};
}

void stage_launched(struct cue *cue, CUstream stream)
{
    struct crew *crew = &crews[cue->device->ordinal];
    bool recorded = !event_record(cue->end, stream);
    if (cue->settled)
        event_hold_up(stream, cue->settled);
    lock_take(&cue->device->lock);
    bool kept = recorded && crew->finished < cue->turn;
    if (kept) {
        turn_of(crew, cue->turn)->start = cue->start;
        turn_of(crew, cue->turn)->end = cue->end;
    }
    lock_give(&cue->device->lock);
    if (!kept)
        return_events(cue);
}

static void forget_record(struct crew *crew)
{
    crew->progress = (struct progress){0};
    crew->verdict = (struct verdict){0};
    for (uint64_t number = crew->finished + 1; number <= crew->begun; number++) {
        turn_of(crew, number)->in_place = turn_of(crew, number)->too_fast = 0;
        turn_of(crew, number)->on_trial = false;
    }
}

/* The verdict outlasts a script, since a loop that keeps changing must not escape judgement. */
static void replace_script(struct device *device, struct script *script)
{
    struct crew *crew = &crews[device->ordinal];
    script_free(crew->script);
    crew->script = script;
    if (script) {
        cues_add(script);
        stage_devices |= DEVICE_BIT(device->ordinal);
        return;
    }
    forget_record(crew);
    stage_devices &= ~DEVICE_BIT(device->ordinal);
    if (!stage_devices)
        cues_clear();
}

void stage_set(struct device *device, struct script *script)
{
    stage_pause(device);
    replace_script(device, script);
}

/* A pause empties the link, and the copies on the card must then be written back. */
void stage_amend(struct device *device, struct script *script)
{
    if (!script_inherit(script, stage_script(device)))
        stage_pause(device);
    replace_script(device, script);
}

const struct script *stage_script(const struct device *device)
{
    return crews[device->ordinal].script;
}

void stage_set_cued(const struct device *device)
{
    struct crew *crew = &crews[device->ordinal];
    crew->progress.cued_at = wall_now();
    crew->progress.lap = 0;
    if (!crew->records)
        return;
    for (uint64_t number = crew->finished + 1; number <= crew->begun; number++)
        turn_of(crew, number)->begins_lap = false;
    event_return(crew->context, crew->records->lap_start);
    crew->records->lap_start = NULL;
    crew->records->lap_left = 0;
}

void stage_pause(struct device *device)
{
    struct crew *crew = &crews[device->ordinal];
    if (crew->running && device->managed && device->context)
        ahead_settle(device);
    crew->running = false;
}

struct progress stage_progress(const struct device *device)
{
    struct progress progress = crews[device->ordinal].progress;
    progress.failed = crews[device->ordinal].verdict.failed;
    crews[device->ordinal].progress.moves = 0;
    crews[device->ordinal].progress.lap = 0;
    return progress;
}
