#include "sampler/faults.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/options.h"
#include "driver/uvm.h"
#include "engine/gate.h"
#include "engine/managed.h"
#include "heap/index.h"
#include "policy/review.h"
#include "sampler/blocks.h"
#include "sampler/lookout.h"
#include "sampler/model.h"
#include "sampler/plots.h"
#include "telemetry/counters.h"

#define LONGEST_BATCH (20 * MILLISECOND)

#define LATELY (250 * MILLISECOND)

/* Arguments explain a chunk that they have swept this often, and within this time. */
#define EXPLAINING_PASSES 2
#define EXPLAINING_CREDITS 3
#define EXPLAINING_TIME SECOND

/* On a large card a loop takes longer than that to come round, and may be queued a lap ahead. So a
 * kernel's claim stands for at least so many laps over what is spilled. */
#define EXPLAINING_LAPS 2

/* Now and then one such chunk is probed. If they then claim this much of it with no fault, and for
 * this long, its range's are no longer believed. */
#define FALSE_PASSES 16
#define CHECK_PATIENCE SECOND

/* Heat comes to about this many epochs' passes. */
#define EPOCHS_OF_HEAT 6

/* A census takes at most this small a part of a core: while hidden work is new, while it goes on,
 * and without any. */
#define EAGER_REST_PER_WORK 30
#define REST_PER_WORK 120
#define IDLE_REST_PER_WORK 400
#define LEAST_CENSUS_INTERVAL (10 * MILLISECOND)

/* They are apart by at most this part of the time since the first spill. */
#define YOUTH_PART 8

static struct uvm_queue queue;
static atomic_bool heard;
static uint64_t now, launches;

static struct {
    uint64_t began;
    uint32_t faults;
    device_set devices;
} batch;

bool faults_start(void)
{
    int error = uvm_open_counters();
    if (options_get()->policy != POLICY_AUTO)
        return false;
    error = error ? error : uvm_open_queue(&queue);
    if (error)
        message("cannot follow faults through " UVM_TOOLS_DEVICE
                " (%s), so data is placed by launch arguments alone",
                strerror(error));
    heard = !error;
    return !error;
}

bool faults_are_heard(void)
{
    return heard;
}

static bool is_heard(const struct device *device)
{
    return device->managed && heard;
}

/* Stalls are timed by the driver's clock and paid for by the wall's, which may run the faster. A
 * difference of twice or more is taken for a pause. */
static double wall_per_driver_second(uint64_t time)
{
    static uint64_t wall_then, time_then;
    static double ratio = 1;
    if (now - wall_then >= LATELY) {
        uint64_t passed = less_or_zero(time, time_then);
        ratio =
            now - wall_then < 2 * passed ? MAX((double)(now - wall_then) / (double)passed, 1) : 1;
        wall_then = now;
        time_then = time;
    }
    return ratio;
}

/* A batch's time is shared among its faults. */
static void end_batch(uint64_t time)
{
    uint64_t span = MIN(less_or_zero(time, batch.began), LONGEST_BATCH);
    double seconds = (double)span / SECOND * wall_per_driver_second(time);
    for (; batch.devices; batch.devices &= batch.devices - 1) {
        struct lookout *lookout = lookout_at(__builtin_ctzll(batch.devices));
        double share = (double)lookout->batch_faults / batch.faults;
        scout_charge(&lookout->scout, share * seconds, lookout->batch_touches);
        counter_add(COUNTER_probe_stall_ns, (uint64_t)(share * (double)span));
        lookout->batch_faults = lookout->batch_touches = 0;
    }
    batch.faults = 0;
}

static void take_for_chunk(const struct uvm_event *event, struct range *range, size_t chunk)
{
    struct lookout *lookout = lookout_of(range->device);
    struct hearsay *hearsay = &range->watches->hearsay[chunk];
    struct watch *watch = &range->watches->list.of[chunk];
    if (event->kind == UVM_LEFT) {
        hearsay->evicted = range->chunks[chunk].tier == TIER_HBM;
        lookout->news |= hearsay->evicted;
        return;
    }
    hearsay->faults++;
    /* A probe's fault may be read after the probe has gone. But staging has faults of its own. */
    bool is_staged = range->heat && range->heat[chunk].staged;
    if (!hearsay->probed_at || (is_staged && !range->chunks[chunk].exposed))
        return;
    /* Copies are signalled, and the clock does not count them. */
    if (event->kind == UVM_COPIED) {
        watchlist_spoil(&range->watches->list, chunk);
        return;
    }
    lookout->batch_faults++;
    lookout->batch_touches += watch->probe >= PROBE_ASKED && !watch->touched;
    batch.devices |= DEVICE_BIT(range->device->ordinal);
    lookout->touched = true;
    watchlist_touch(&range->watches->list, chunk);
}

static void take(const struct uvm_event *event)
{
    if (event->kind == UVM_RESUMED) {
        end_batch(event->time);
        return;
    }
    if (event->kind != UVM_LEFT && !batch.faults++)
        batch.began = event->time;
    const struct allocation *allocation = index_find_pooled(event->address);
    struct range *range = allocation ? allocation->range : NULL;
    if (range && watches_of(range))
        take_for_chunk(event, range, (event->address - range->base) / range->chunk_bytes);
}

static uint64_t count_launches(void)
{
    return gate_total(TALLY_KERNELS) + gate_total(TALLY_GRAPHS);
}

bool faults_gather(void)
{
    if (!heard)
        return false;
    now = wall_now();
    /* First, so that the events include those of all the work that these launches followed. */
    launches = count_launches();
    index_hold();
    size_t events = uvm_queue_read(&queue, take);
    index_release();
    counter_add(COUNTER_fault_events, events);
    uint64_t dropped = uvm_queue_dropped(&queue);
    counter_add(COUNTER_dropped_events, dropped);
    bool probing = false;
    DEVICE_FOREACH (device) {
        struct lookout *lookout = lookout_of(device);
        probing |= lookout->probing && launches != lookout->launches;
        lookout->lost |= dropped > 0;
        lookout->alive_at = lookout->alive_at ? lookout->alive_at : now;
    }
    return events > 0 || probing;
}

bool faults_are_unread(void)
{
    return heard && !uvm_queue_is_empty(&queue);
}

bool faults_are_steering(void)
{
    DEVICE_FOREACH (device) {
        const struct lookout *lookout = lookout_of(device);
        if (lookout->hidden_at && now - lookout->hidden_at < LATELY)
            return true;
    }
    return false;
}

static uint64_t claim_ends(const struct lookout *lookout, const struct heat *heat)
{
    return heat->used_at + MAX(EXPLAINING_TIME, heat->launched ? lookout->claim_time : 0);
}

static bool is_explained(const struct lookout *lookout, const struct range *range, size_t chunk)
{
    const struct heat *heat = range->heat ? &range->heat[chunk] : NULL;
    struct hearsay *hearsay = &range->watches->hearsay[chunk];
    if (!heat || range->watches->doubted)
        return false;
    /* One slow launch, such as the first to touch it, can look like many passes. */
    hearsay->credits +=
        hearsay->credited_at != (uint32_t)heat->used_at && hearsay->credits < EXPLAINING_CREDITS;
    hearsay->credited_at = (uint32_t)heat->used_at;
    /* Heat fades only as arguments show other work, so hidden work must date it too. */
    return hearsay->credits == EXPLAINING_CREDITS &&
           claim_ends(lookout, heat) > lookout->hidden_at &&
           heat_now(heat, model_of(range->device)->pace.epoch) >= EXPLAINING_PASSES;
}

static void review_touch(struct lookout *lookout, struct range *range, size_t chunk)
{
    struct watch *watch = &range->watches->list.of[chunk];
    watch->mentioned = range->heat && claim_ends(lookout, &range->heat[chunk]) > now;
    /* The pass that filled a pool may be credited long after. */
    float claimed = MAX(range->watches->hearsay[chunk].claimed, range->watches->is_pool ? 1 : 0);
    watch->explained = watch->mentioned && !range->watches->doubted &&
                       (watch->explained || claimed_passes(range, chunk) > claimed);
    watch->mentioned |= range->created_at + EXPLAINING_TIME > now;
    if (!watch->explained && (!watch->resident || lore_of(watch)->unused))
        lookout->hidden_at = now;
}

/* Scratch shares blocks with other small tensors, so its pages may be mostly silent and a few hot.
 * A launch makes its claim as it is queued, and can fault only once it runs. */
static bool belies_arguments(const struct lookout *lookout, const struct range *range, size_t chunk)
{
    const struct watch *watch = &range->watches->list.of[chunk];
    struct hearsay *hearsay = &range->watches->hearsay[chunk];
    if (range->bytes < LEAST_FITTED_BLOCK || !watch->explained || watch->probe != PROBE_SET ||
        claimed_passes(range, chunk) <= hearsay->claimed + FALSE_PASSES)
        return false;
    if (hearsay->suspect_at < hearsay->probed_at)
        hearsay->suspect_at = now;
    return now > hearsay->probed_at + CHECK_PATIENCE &&
           now > hearsay->suspect_at + MAX(LATELY, lookout->claim_time);
}

/* Tells the scout what only the heap knows. */
static void update_watch(struct lookout *lookout, struct range *range, size_t chunk)
{
    struct watch *watch = &range->watches->list.of[chunk];
    const struct chunk *record = &range->chunks[chunk];
    /* Staging moves chunks with no word to us, and may have moved them back. */
    if (watch->resident != (record->tier == TIER_HBM)) {
        scout_moved(&lookout->scout, &range->watches->list, chunk);
    } else if (watch->probe >= PROBE_ASKED && !record[watch->lender].exposed) {
        watch->probe = PROBE_BARRED;
        watchlist_recall(&range->watches->list, chunk);
    }
    watch->backed = record->backed;
    if (plots_cover(range, chunk)) {
        watch->explained = watch->counted = true;
        return;
    }
    watch->counted = false;
    watch->explained = is_explained(lookout, range, chunk);
    if (watch->touched)
        review_touch(lookout, range, chunk);
    else if (!lookout->lost)
        range->watches->doubted |= belies_arguments(lookout, range, chunk);
    lookout->checkable += lookout->scout.news.census && is_checkable(watch);
}

/* So large a range is most likely a pool, used in parts. Its first look cannot wait for a sign of
 * that, since a step may take half a second, and the blocks that make way need host pages first. */
static void suspect_pool(struct lookout *lookout, struct range *range)
{
    if (range->watches->is_pool || range->placed[TIER_HBM] == range->bytes ||
        range->bytes < range->device->capacity / 2)
        return;
    lookout->hidden_at = now;
    lookout->scout.suspicious = range->watches->is_pool = true;
}

static void review_range(struct lookout *lookout, struct range *range)
{
    const struct watchlist *list = watchlist_of(range);
    if (!list)
        return;
    suspect_pool(lookout, range);
    if (lookout->scout.news.census)
        watchlist_stir(list, 0, list->count);
    for (size_t i = 0; (i = watchlist_next(list, i)) < list->count; i++)
        update_watch(lookout, range, i);
    review_list(&lookout->scout, list);
}

/* Returns whether a move has just become worth making. */
static bool review(struct lookout *lookout, struct device *device, bool census)
{
    struct news news = {
        .launches = launches - lookout->launches,
        .seconds = (double)(now - lookout->alive_at) / SECOND,
        .settled = {managed_is_settled(device, false), managed_is_settled(device, true)},
        .lost = lookout->lost,
        .census = census,
    };
    lookout->probing &= !news.launches || !news.settled[false] || !news.settled[true];
    news.late = count_launches() != launches;
    scout_begin(&lookout->scout, news);
    lookout->claim_time = (uint64_t)(EXPLAINING_LAPS * model_spilled_lap(device) * SECOND);
    lookout->checkable = census ? 0 : lookout->checkable;
    struct range *range;
    DL_FOREACH (device->ranges, range)
        review_range(lookout, range);
    return scout_end(&lookout->scout);
}

static void brief_planner(struct lookout *lookout, const struct device *device)
{
    double sweep =
        (double)(device->held[TIER_HBM] + device_spilled(device)) / model_of(device)->rates.link;
    lookout->launch_seconds = (float)scout_launch_seconds(&lookout->scout);
    lookout->heat_per_rate = (float)(EPOCHS_OF_HEAT * sweep) / lookout->launch_seconds;
    lookout->foresight = (float)scout_foresight(&lookout->scout, EPOCHS_OF_HEAT * sweep);
    lookout->has_hidden_work = lookout_has_hidden_work(lookout, now);
}

static bool is_census_due(const struct lookout *lookout, const struct device *device)
{
    uint64_t quiet = lookout->hidden_at ? now - lookout->hidden_at : UINT64_MAX;
    /* While faults steer, it waits for something that it could learn from. */
    if (quiet < LATELY && launches == lookout->counted_launches && !lookout->touched)
        return false;
    uint64_t least = MAX(EAGER_REST_PER_WORK * lookout->census_time, LEAST_CENSUS_INTERVAL);
    uint64_t rest = quiet >= EXPLAINING_TIME             ? IDLE_REST_PER_WORK
                    : scout_is_learning(&lookout->scout) ? EAGER_REST_PER_WORK
                                                         : REST_PER_WORK;
    /* The first probes are often spent on the work that fills a buffer. */
    uint64_t most = less_or_zero(now, device->spilled_at) / YOUTH_PART;
    return now - lookout->counted_at >= MAX(MIN(rest * lookout->census_time, most), least);
}

bool faults_review(struct device *device)
{
    if (!is_heard(device))
        return false;
    struct lookout *lookout = lookout_of(device);
    /* Until the job launches, as while a model is copied in, a probe can only hold it up. */
    if (!device->context || !device_spilled(device) || !launches) {
        lookout->probing = lookout->has_hidden_work = false;
        return false;
    }
    bool has_run = launches != lookout->launches;
    bool census = lookout->lost || is_census_due(lookout, device);
    if (!census && !lookout->touched &&
        !(has_run && (lookout->has_hidden_work || lookout->probing)))
        return false;
    uint64_t worked = thread_time();
    bool wants_move = review(lookout, device, census);
    brief_planner(lookout, device);
    if (census) {
        lookout->counted_at = now;
        lookout->counted_launches = launches;
        lookout->census_time = thread_time() - worked;
    }
    lookout->alive_at = has_run ? now : lookout->alive_at;
    lookout->launches = launches;
    lookout->touched = lookout->lost = false;
    lookout->reviewed = true;
    return wants_move;
}

bool faults_have_news(const struct device *device)
{
    return lookout_of(device)->news;
}

bool faults_take_eviction(const struct range *range, size_t chunk)
{
    if (!range->watches || !range->watches->hearsay[chunk].evicted)
        return false;
    range->watches->hearsay[chunk].evicted = false;
    return range->chunks[chunk].tier == TIER_HBM;
}

void faults_doubt_arguments(struct range *range)
{
    if (heard && watches_of(range))
        range->watches->doubted = true;
}

/* How far an argument reaches is a guess. If it gets here, a new probe will soon say so. An old one
 * may stand on a page that is not used, so it yields to arguments that still claim the chunk. */
static bool is_contradicted(const struct range *range, size_t chunk)
{
    const struct watch *watch = &range->watches->list.of[chunk];
    if (watch->resident || watch->probe < PROBE_ASKED)
        return false;
    uint64_t probed_at = range->watches->hearsay[chunk].probed_at;
    return (range->heat ? range->heat[chunk].used_at : 0) < probed_at + LATELY;
}

void faults_describe(struct candidate *candidate)
{
    const struct range *range = candidate->owner;
    if (!range->watches || range->wanted)
        return;
    const struct lookout *lookout = range->watches->lookout;
    const struct scout *scout = &lookout->scout;
    const struct watch *watch = &range->watches->list.of[candidate->index];
    const struct lore *lore = lore_of(watch);
    if (candidate->heat > 0 && is_contradicted(range, candidate->index))
        candidate->heat = 0;
    /* Until there is hidden work, what other chunks suggest is no reason to keep one from data that
     * arguments show, and so what faults show is no reason to displace it. */
    bool knows = lookout->has_hidden_work || (scout->signs && lore->known && watch->resident);
    if (watch->explained || (!knows && !range->watches->doubted))
        return;
    candidate->heat = scout_prospect(scout, watch) * lookout->heat_per_rate;
    candidate->probed = true;
    candidate->early = lore->unused;
    candidate->foresight = lookout->foresight;
    if (lore->seen)
        candidate->idle =
            MIN(candidate->idle, (float)(scout->clock - lore->seen) * lookout->launch_seconds);
}

size_t faults_skip(const struct range *range, size_t chunk, bool resident, double bar)
{
    const struct lookout *lookout = range->watches ? range->watches->lookout : NULL;
    if (!lookout || !lookout->has_hidden_work || range->wanted)
        return chunk;
    const float *prospects = range->watches->list.prospects;
    for (; chunk < range->chunk_count; chunk++) {
        const struct chunk *record = &range->chunks[chunk];
        float heat = prospects[chunk] * lookout->heat_per_rate;
        bool is_ruled_out = record->hint == HINT_NONE && (resident ? heat >= bar : heat < bar);
        if ((record->tier == TIER_HBM) == resident && !is_ruled_out)
            break;
    }
    return chunk;
}

uint64_t faults_moved(const struct candidate *moved)
{
    struct range *range = moved->owner;
    if (!heard || !watches_of(range))
        return 0;
    struct watch *watch = &range->watches->list.of[moved->index];
    struct hearsay *hearsay = &range->watches->hearsay[moved->index];
    uint64_t faults = hearsay->faults;
    hearsay->faults = 0;
    if (watch->resident == moved->resident)
        scout_moved(&lookout_of(range->device)->scout, &range->watches->list, moved->index);
    return faults;
}

bool faults_show_loop(const struct device *device)
{
    return scout_sees_loop(&lookout_of(device)->scout);
}

void faults_finish(void)
{
    struct uvm_totals totals = uvm_read_counters();
    counter_raise(COUNTER_faults, totals.faults);
    counter_raise(COUNTER_migrated_in_bytes, totals.bytes_in);
    counter_raise(COUNTER_migrated_out_bytes, totals.bytes_out);
}
