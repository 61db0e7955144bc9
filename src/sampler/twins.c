#include "sampler/twins.h"

#include "base/deadline.h"
#include "base/roster.h"
#include "sampler/excerpts.h"
#include "sampler/layouts.h"
#include "telemetry/counters.h"

#include <stdlib.h>

/* Of one tap. That holds the experts of a few thousand tokens. */
#define MOST_TAP_BYTES (64 << 10)

/* An allocation that taps read. */
struct source {
    CUdeviceptr address;
    uint64_t id;
    struct source *next;
};

struct build {
    struct twin *twin;
    CUgraph graph;
    size_t launches[MOST_SERIES];
    size_t tap_room;
    bool failed;
};

static atomic_uint makings;
static THREAD_LOCAL unsigned own_makings; /* a tool's callback may free inside one */

size_t brief_find(const struct brief *brief, const struct kernel_site *site)
{
    size_t i = 0;
    while (i < brief->count && brief->of[i].site != site)
        i++;
    return i;
}

void brief_merge(struct brief *brief, const struct brief *other)
{
    for (const struct item *item = other->of; item < other->of + other->count; item++) {
        size_t i = brief_find(brief, item->site);
        if (i < brief->count)
            wants_merge(&brief->of[i].wants, &item->wants);
        else if (i < MOST_SERIES)
            brief->of[brief->count++] = *item;
    }
}

/* One that counts runs all the time, so it must have no copy to spare. */
bool twin_serves(const struct twin *twin, const struct brief *brief)
{
    const struct brief *own = &twin->brief;
    bool is_exact = brief->purpose == PURPOSE_COUNT;
    for (const struct item *item = brief->of; item < brief->of + brief->count; item++) {
        const struct item *found = &own->of[brief_find(own, item->site)];
        if (found == own->of + own->count || found->every != item->every ||
            !wants_cover(&found->wants, &item->wants) ||
            (is_exact && found->wants.count != item->wants.count))
            return false;
    }
    return !is_exact || own->count == brief->count;
}

bool twin_reads(const struct twin *twin, const struct allocation *allocation)
{
    const struct source *source;
    LL_SEARCH_SCALAR(twin->sources, source, id, allocation->id);
    return source;
}

bool twin_is_sound(const struct twin *twin)
{
    for (const struct source *source = twin->sources; source; source = source->next) {
        const struct allocation *allocation = index_find(source->address);
        if (!allocation || allocation->id != source->id)
            return false;
    }
    return true;
}

static bool note_sources(struct twin *twin, const struct look *look)
{
    for (size_t i = 0; i < look->excerpt_count; i++) {
        const struct allocation *allocation = index_find(excerpt_source(look, i));
        if (twin_reads(twin, allocation))
            continue;
        struct source *source = malloc(sizeof *source);
        if (!source)
            return false;
        *source = (struct source){allocation->address, allocation->id, twin->sources};
        twin->sources = source;
    }
    return true;
}

static bool choose_operands(struct build *build, const struct item *item, struct look *look)
{
    struct twin *twin = build->twin;
    index_hold();
    bool has_any = series_find_buffers(&look->series) &&
                   excerpts_choose(look, &item->wants, twin->context) && note_sources(twin, look);
    index_release();
    excerpts_fit(look, build->tap_room);
    return has_any && twin->bytes + excerpts_room(look) <= TRAY_BYTES;
}

static struct tap *add_tap(struct twin *twin, size_t item, const struct look *look)
{
    struct tap *tap = malloc(sizeof *tap + series_bytes(&look->series));
    if (!tap)
        return NULL;
    *tap = (struct tap){*look, item, twin->tap_counts[item]++, .offset = twin->bytes};
    series_move(&tap->look.series, tap + 1);
    DL_APPEND(twin->taps, tap);
    twin->bytes += excerpts_room(look);
    twin->copy_count += look->excerpt_count;
    return tap;
}

static void add_event(struct twin *twin, struct splice *splice, CUevent *event)
{
    if (twin->brief.purpose != PURPOSE_TIME || splice->result)
        return;
    splice->result = event_take_or_create(twin->context, event);
    splice_record(splice, *event);
    twin->node_count++;
}

static CUresult splice_in(struct twin *twin, struct tap *tap, CUgraph graph, CUgraphNode node)
{
    struct splice splice = splice_after(graph, node);
    add_event(twin, &splice, &tap->ended);
    CUdeviceptr to = twin->tray + tap->offset;
    for (size_t i = 0; i < tap->look.excerpt_count; i++) {
        const struct excerpt *excerpt = &tap->look.excerpts[i];
        splice_copy(&splice, to, excerpt_source(&tap->look, i), excerpt->bytes,
                    twin->context->handle);
        to += excerpt_room(excerpt);
        twin->node_count++;
    }
    add_event(twin, &splice, &tap->copied);
    if (splice_end(&splice) || twin->brief.purpose != PURPOSE_TIME)
        return splice.result;
    splice = splice_before(graph, node);
    add_event(twin, &splice, &tap->began);
    return splice_end(&splice);
}

static size_t item_for(const struct brief *brief, CUfunction function)
{
    size_t i = 0;
    while (i < brief->count && brief->of[i].function != function)
        i++;
    return i;
}

/* Returns the item, if this launch of its kernel is one to tap. */
static const struct item *take_turn(struct build *build, CUfunction function)
{
    const struct brief *brief = &build->twin->brief;
    size_t i = item_for(brief, function);
    return i < brief->count && build->launches[i]++ % brief->of[i].every == 0 ? &brief->of[i]
                                                                              : NULL;
}

static void count_node(void *state, CUgraphNode node, const struct kernel_call *call)
{
    (void)node;
    take_turn(state, call->function);
}

static void tap_node(void *state, CUgraphNode node, const struct kernel_call *call)
{
    struct build *build = state;
    struct twin *twin = build->twin;
    const struct item *item = build->failed ? NULL : take_turn(build, call->function);
    if (!item)
        return;
    uint32_t halves[MOST_HALVES];
    struct look look = {.site = item->site, twin->brief.purpose, .is_tapped = true};
    look.series = (struct series){call->function, halves, layouts_gather(call, halves, MOST_HALVES),
                                  .bases = &(struct bases){{0}}};
    size_t index = (size_t)(item - twin->brief.of);
    bool may_tap = splices_fit(build->graph, node) && choose_operands(build, item, &look);
    struct tap *tap = may_tap ? add_tap(twin, index, &look) : NULL;
    /* A series begins with the first launch that has a buffer. */
    if (!twin->tap_counts[index])
        build->launches[index] = 0;
    build->failed = tap && splice_in(twin, tap, build->graph, node);
}

static size_t room_for_each_tap(struct twin *twin, CUgraph graph)
{
    struct build trial = {twin, .failed = false};
    size_t taps = 0;
    graph_walk(graph, count_node, &trial);
    for (size_t i = 0; i < twin->brief.count; i++)
        taps += howmany(trial.launches[i], twin->brief.of[i].every);
    return MIN(TRAY_BYTES / MAX(taps, 1), MOST_TAP_BYTES);
}

static bool instantiate(struct twin *twin, const struct blueprint *blueprint)
{
    struct blueprint copy;
    if (blueprint_copy(blueprint, &copy))
        return false;
    struct build build = {twin, copy.graph, .tap_room = room_for_each_tap(twin, copy.graph)};
    graph_walk(copy.graph, tap_node, &build);
    bool is_made = !build.failed && (!twin->taps || !blueprint_instantiate(&copy, &twin->exec));
    counter_add(COUNTER_twins, twin->exec != NULL);
    twin->node_count += twin->exec ? copy.node_count : 0;
    blueprint_drop(&copy);
    return is_made;
}

struct twin *twin_new(const struct blueprint *blueprint, const struct brief *brief,
                      struct context *context, CUdeviceptr tray)
{
    struct twin *twin = malloc(sizeof *twin);
    if (!twin)
        return NULL;
    *twin = (struct twin){NULL, context, tray, *brief, .holders = 1};
    own_makings++;
    makings++;
    bool is_made = instantiate(twin, blueprint);
    makings--;
    own_makings--;
    if (is_made)
        return twin;
    twin_drop(twin);
    return NULL;
}

void twins_await_makings(void)
{
    for (uint64_t since = makings ? wall_now() : 0; makings > own_makings;)
        deadline_pause(since, DEADLINE_NEVER);
}

void twin_end(struct twin *twin)
{
    if (!twin)
        return;
    /* The driver may have freed it along with the context. */
    if (!twin->context->ended)
        graph_destroy(twin->exec);
    twin_drop(twin);
}

void twin_drop(struct twin *twin)
{
    if (--twin->holders)
        return;
    for (struct tap *tap; (tap = twin->taps); free(tap)) {
        twin->taps = tap->next;
        event_return(twin->context, tap->began);
        event_return(twin->context, tap->ended);
        event_return(twin->context, tap->copied);
    }
    for (struct source *source; (source = twin->sources); free(source))
        twin->sources = source->next;
    free(twin);
}

CUresult twin_copy_echoes(const struct twin *twin, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    for (const struct tap *tap = twin->taps; tap && !result; tap = tap->next)
        result = excerpts_copy(&tap->look, twin->tray + tap->offset, true, stream);
    return result;
}

CUresult twin_read_times(struct twin *twin, double *stalled)
{
    CUresult result = CUDA_SUCCESS;
    double sum = 0, copying = 0;
    for (struct tap *tap = twin->taps; tap && !result; tap = tap->next) {
        result = event_seconds(tap->began, tap->ended, &tap->look.seconds);
        result = result ? result : event_seconds(tap->ended, tap->copied, &copying);
        sum += copying;
    }
    if (!result)
        *stalled = sum;
    return result;
}

/* Those that answer a request are spread evenly over the layers. */
static bool is_on_duty(const struct tap_duty *duty, size_t rank, size_t count)
{
    size_t place = (rank + count - duty->first % count) % count;
    return place * duty->launches % count < duty->launches;
}

static bool writes_table(const struct look *look)
{
    for (size_t i = 0; i < look->excerpt_count; i++) {
        if (excerpt_has_changed(&look->excerpts[i]) && guesses_see_table(&look->excerpts[i]))
            return true;
    }
    return false;
}

void twin_show(const struct twin *twin, const struct tap_duty *duties, const struct look *whole,
               const char *data, void (*take)(const struct look *look))
{
    for (const struct tap *tap = twin->taps; tap; tap = tap->next) {
        const struct tap_duty *duty = &duties[tap->item];
        bool answers = is_on_duty(duty, tap->rank, twin->tap_counts[tap->item]);
        if (!answers && tap->look.purpose == PURPOSE_GLANCE)
            continue;
        struct look look = tap->look;
        look.purpose = answers ? look.purpose : PURPOSE_COUNT;
        look.stage = duty->stage;
        look.is_major = duty->is_major;
        look.device = whole->device;
        look.subject = whole->subject;
        look.is_calm = whole->is_calm;
        excerpts_place(&look, data + tap->offset);
        look.hides_table = look.purpose == PURPOSE_GLANCE && writes_table(&look);
        take(&look);
    }
}
