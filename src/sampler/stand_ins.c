#include "sampler/stand_ins.h"

#include "driver/memory.h"
#include "sampler/desks.h"
#include "sampler/graphs.h"
#include "sampler/stage.h"

#define FIRST_ONLY UINT32_MAX

/* What the sites want of one replay, by purpose. */
struct agenda {
    const struct device *device;
    bool may_time;
    struct demand {
        struct brief brief;
        struct tap_duty duties[MOST_SERIES];
        bool is_due;
    } of[PURPOSE_COUNT + 1];
};

static atomic_size_t node_count;

size_t stand_ins_nodes(void)
{
    return node_count;
}

static void replace(struct stand_ins *stand_ins, enum purpose purpose, struct twin *twin)
{
    struct twin *old = stand_ins->twins[purpose];
    size_t change = (twin ? twin->node_count : 0) - (old ? old->node_count : 0);
    stand_ins->twins[purpose] = twin;
    stand_ins->node_count += change;
    node_count += change;
    twin_end(old);
}

void stand_ins_end(struct stand_ins *stand_ins)
{
    for (enum purpose purpose = PURPOSE_GLANCE; purpose <= PURPOSE_COUNT; purpose++)
        replace(stand_ins, purpose, NULL);
}

/* A twin is slow to make, so it copies more than is wanted yet. One for timing is seldom launched,
 * and copies all that it can. */
static struct item with_room_to_grow(struct item item, enum purpose purpose)
{
    for (struct want *want = item.wants.of; want < item.wants.of + item.wants.count; want++) {
        uint32_t bytes = purpose == PURPOSE_TIME ? MOST_EXCERPT_BYTES : sizeof(int32_t);
        while (bytes < want->bytes)
            bytes *= 2;
        want->bytes = bytes;
    }
    return item;
}

static void add(struct agenda *agenda, enum purpose purpose, struct item item, struct tap_duty duty)
{
    struct demand *demand = &agenda->of[purpose];
    if (demand->brief.count == MOST_SERIES)
        return;
    demand->brief.purpose = purpose;
    demand->duties[demand->brief.count] = duty;
    demand->brief.of[demand->brief.count++] = with_room_to_grow(item, purpose);
    demand->is_due |= duty.launches || purpose == PURPOSE_COUNT;
}

static void consider(void *state, const struct series *series)
{
    struct agenda *agenda = state;
    struct kernel_site *site = sites_wanted(series->function, true);
    if (!site || !site->is_tapped)
        return;
    struct site_turns turns = site_take_turns(site, (uint32_t)series->count, agenda->may_time);
    const struct site_request *request = &turns.request;
    struct tap_duty duty = {request->stage, request->launches, request->skipped,
                            request->launches &&
                                series_reaches(series, looks_major_bytes(agenda->device))};
    if (!looks_are_worth_it(duty.is_major))
        return;
    struct item item = {site, series->function, request->purpose == PURPOSE_TIME ? 1 : FIRST_ONLY,
                        request->wants};
    if (request->launches)
        add(agenda, request->purpose, item, duty);
    if (!turns.every)
        return;
    item = (struct item){site, series->function, 1, turns.counted};
    /* A replay that is timed for one site must not be lost to another's counts. */
    if (!request->launches)
        add(agenda, PURPOSE_TIME, item, duty);
    item.every = MIN(turns.every, (uint32_t)series->count);
    add(agenda, PURPOSE_COUNT, item, (struct tap_duty){0});
}

/* The job may wait for its making, which is therefore paid for as a copy is. */
static bool make_twin(struct stand_ins *stand_ins, struct brief brief, CUdeviceptr tray)
{
    const struct twin *old = stand_ins->twins[brief.purpose];
    if (old && brief.purpose == PURPOSE_TIME)
        brief_merge(&brief, &old->brief);
    uint64_t began = wall_now();
    struct twin *twin = twin_new(&stand_ins->blueprint, &brief, stand_ins->context, tray);
    replace(stand_ins, brief.purpose, twin);
    errands_pay_for_twin(stand_ins->context, wall_now() - began);
    return twin;
}

/* Null if it has to wait. A twin that reads what has been freed is ended. */
static struct errand *enlist(struct stand_ins *stand_ins, struct errand *draft)
{
    index_hold();
    bool is_sound = twin_is_sound(draft->twin);
    struct errand *errand = is_sound ? errand_enlist(draft) : NULL;
    index_release();
    if (!is_sound)
        replace(stand_ins, draft->look.purpose, NULL);
    return errand;
}

/* Returns whether the twin was launched. Its end is marked whatever else fails, since a free may
 * have to wait for it. */
static bool submit(struct errand *errand, CUstream stream)
{
    const struct twin *twin = errand->twin;
    bool is_glance = errand->look.purpose == PURPOSE_GLANCE;
    bool is_launched =
        !(is_glance && twin_copy_echoes(twin, stream)) && !graph_launch(twin->exec, stream);
    errand->failed = !is_launched || event_record(errand->began, stream) ||
                     memory_copy((uintptr_t)errand->data, twin->tray, twin->bytes, stream);
    errand->last = stream_mark_or_finish(errand->copied, stream) ? errand->copied : NULL;
    return is_launched;
}

/* Another graph of the same kernels may have operands that this one's taps cannot read. */
static bool has_tap_on_duty(const struct twin *twin, const struct tap_duty *duties)
{
    for (size_t i = 0; i < twin->brief.count; i++) {
        if (twin->tap_counts[i] && (duties[i].launches || twin->brief.purpose == PURPOSE_COUNT))
            return true;
    }
    return false;
}

static void tell_sites(const struct demand *demand, const struct twin *twin)
{
    for (size_t i = 0; i < demand->brief.count; i++) {
        struct kernel_site *site = demand->brief.of[i].site;
        size_t taps = twin->tap_counts[brief_find(&twin->brief, site)];
        for (size_t served = MIN(demand->duties[i].launches, taps); served; served--)
            site_served(site, demand->brief.purpose);
    }
}

static enum outcome launch(struct stand_ins *stand_ins, const struct demand *demand,
                           CUgraphExec exec, const struct order *order)
{
    enum purpose purpose = demand->brief.purpose;
    struct twin *twin = stand_ins->twins[purpose];
    struct errand draft = {{.purpose = purpose, .subject = (uintptr_t)exec, .is_tapped = true},
                           .context = stand_ins->context,
                           .twin = twin,
                           .stream = order->key,
                           .bytes = twin->bytes};
    for (size_t i = 0; i < demand->brief.count; i++)
        draft.duties[brief_find(&twin->brief, demand->brief.of[i].site)] = demand->duties[i];
    struct errand *errand = has_tap_on_duty(twin, draft.duties) ? enlist(stand_ins, &draft) : NULL;
    if (!errand)
        return OUTCOME_NONE;
    enum outcome outcome = OUTCOME_NONE;
    errand->failed = !errand_take_events(errand);
    if (!errand->failed) {
        tell_sites(demand, twin);
        outcome = submit(errand, order->stream) ? OUTCOME_LAUNCHED : OUTCOME_FAILED;
    }
    errand_hand_over(errand);
    if (purpose == PURPOSE_GLANCE && outcome == OUTCOME_LAUNCHED)
        replace(stand_ins, purpose, NULL);
    return outcome;
}

/* A twin's events serve one launch at a time. */
static bool may_time(const struct stand_ins *stand_ins, const struct device *device)
{
    const struct twin *twin = stand_ins->twins[PURPOSE_TIME];
    return looks_are_calm(device) && (!twin || twin->holders == 1);
}

enum outcome stand_ins_launch(struct stand_ins *stand_ins, CUgraphExec exec,
                              const struct order *order,
                              bool (*make_room)(const struct stand_ins *stand_ins))
{
    const struct device *device = device_get(stand_ins->context->ordinal);
    struct agenda agenda = {device, .may_time = may_time(stand_ins, device)};
    index_hold();
    graphs_visit_series(exec, consider, &agenda);
    index_release();
    enum outcome outcome = OUTCOME_NONE;
    for (enum purpose purpose = PURPOSE_GLANCE; purpose <= PURPOSE_COUNT && !outcome; purpose++) {
        const struct demand *demand = &agenda.of[purpose];
        const struct twin *twin = stand_ins->twins[purpose];
        if (!demand->is_due)
            continue;
        if (!twin || !twin_serves(twin, &demand->brief)) {
            CUdeviceptr tray = errands_tray(stand_ins->context);
            if (!tray || !make_room(stand_ins))
                continue;
            if (!make_twin(stand_ins, demand->brief, tray))
                return OUTCOME_FAILED;
        }
        outcome = launch(stand_ins, demand, exec, order);
    }
    return outcome;
}
