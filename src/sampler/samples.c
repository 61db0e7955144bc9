#include "sampler/samples.h"

#include "base/deadline.h"
#include "engine/views.h"
#include "sampler/meter.h"
#include "sampler/model.h"
#include "sampler/outlook.h"
#include "telemetry/counters.h"
#include "telemetry/log.h"
#include "telemetry/record.h"

#include <inttypes.h>

/* Samples grow rarer as the job goes on, so a day's take about 15 MB. */
#define SHORTEST_INTERVAL (200 * MILLISECOND)
#define LONGEST_INTERVAL (10 * SECOND)
#define AGE_PER_INTERVAL 64
#define REST_PER_WORK 1000

/* Traffic is halved after this many steps, since part of a step would favour some chunks. */
#define STEPS_PER_HALVING 4

#define MAP_CELLS 64
#define MOST_LISTED 32
#define PROFILE_POINTS 8
#define LEVELS 256

struct amount {
    double bytes;
    double traffic;
    double spilled; /* bytes in a map's cell, and traffic elsewhere */
};

struct listed {
    const struct range *range; /* until its id has been looked up */
    uint64_t id;
    struct amount amount;
    double seconds;
};

struct sample {
    struct device *device; /* that has spilled most */
    double heap_bytes;
    float fading;
    double steps; /* faded as traffic is */
    struct step step;
    struct outlook outlook;
    bool has_outlook;
    struct amount total;
    struct amount cells[MAP_CELLS];
    struct amount levels[LEVELS];      /* spilled chunks in use, by their passes */
    struct listed listed[MOST_LISTED]; /* costliest first */
};

static void add(struct amount *to, struct amount amount)
{
    to->bytes += amount.bytes;
    to->traffic += amount.traffic;
    to->spilled += amount.spilled;
}

/* Four to the doubling, from a 256th of a pass. */
static size_t level_of(double passes)
{
    uint64_t scaled = (uint64_t)MIN(1024 * passes, 1e18) | 4;
    int octave = 63 - __builtin_clzll(scaled);
    return 4 * (size_t)octave + (scaled >> (octave - 2) & 3);
}

/* A chunk may be larger than a cell. */
static void add_to_map(struct sample *sample, double bytes, double passes, bool spilled)
{
    double width = sample->heap_bytes / MAP_CELLS, at = sample->total.bytes, end = at + bytes;
    for (size_t cell = (size_t)(at / width); cell < MAP_CELLS && at < end; cell++) {
        double part = MAX(MIN(end, (double)(cell + 1) * width) - at, 0);
        add(&sample->cells[cell], (struct amount){part, part * passes, spilled ? part : 0});
        at += part;
    }
}

static void list(struct sample *sample, struct listed entry)
{
    size_t at = MOST_LISTED;
    for (; at && sample->listed[at - 1].seconds < entry.seconds; at--) {
        if (at < MOST_LISTED)
            sample->listed[at] = sample->listed[at - 1];
    }
    if (at < MOST_LISTED)
        sample->listed[at] = entry;
}

static void survey_range(struct sample *sample, struct range *range)
{
    struct amount whole = {0};
    for (size_t i = 0; i < range->chunk_count; i++) {
        double bytes = (double)chunk_size(range, i), passes = 0;
        bool staged = range->heat && range->heat[i].staged;
        bool spilled = range->chunks[i].tier != TIER_HBM;
        if (range->heat) {
            passes = range->heat[i].lately;
            range->heat[i].lately *= sample->fading;
        }
        /* A staged chunk crosses the link about once a step, however often it is read. */
        double crossings = staged ? MIN(sample->steps, passes) : spilled ? passes : 0;
        struct amount amount = {bytes, bytes * passes, bytes * crossings};
        add_to_map(sample, bytes, passes, spilled || staged);
        add(&sample->total, amount);
        add(&whole, amount);
        if (crossings > 0)
            add(&sample->levels[level_of(crossings)], (struct amount){bytes, amount.spilled, 0});
    }
    const struct rates *rates = &model_of(range->device)->rates;
    double seconds = whole.spilled / rates->link + whole.traffic / rates->hbm;
    list(sample, (struct listed){.range = range, .amount = whole, .seconds = seconds});
}

/* A slab stands for its first allocation. */
static uint64_t id_of(const struct range *range)
{
    const struct allocation *allocation =
        range->views ? index_find(range->views->address) : index_from(range->base);
    return allocation && allocation->range == range ? allocation->id : 0;
}

static void survey_device(struct sample *sample, struct device *device)
{
    device_enter(device, NULL);
    struct range *range;
    DL_FOREACH (device->ranges, range)
        survey_range(sample, range);
    index_hold();
    for (struct listed *each = sample->listed; each < sample->listed + MOST_LISTED; each++) {
        if (each->range)
            each->id = id_of(each->range);
        each->range = NULL;
    }
    index_release();
    device_leave(device);
}

static uint64_t millionths(double part, double whole)
{
    return whole > 0 ? (uint64_t)(1e6 * MIN(part / whole, 1) + 0.5) : 0;
}

static void add_totals(struct text *line)
{
    record_open(line, "totals");
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++) {
        if (counter_read(counter))
            record_number(line, counter_name(counter), counter_read(counter));
    }
    record_close(line);
}

static void add_card(struct text *line, const struct device *device)
{
    const struct model *model = model_of(device);
    record_open(line, "card");
    record_number(line, "device", (uint64_t)device->ordinal);
    record_number(line, "bytes", device->card.bytes);
    record_number(line, "usable_bytes", device->capacity);
    record_number(line, "spilled_bytes", device_spilled(device));
    record_number(line, "hbm_rate", (uint64_t)(HBM_EFFICIENCY * model->rates.hbm));
    record_number(line, "link_rate", (uint64_t)model->rates.link);
    record_close(line);
}

static void add_step(struct text *line, const struct step *step)
{
    record_open(line, "step");
    record_number(line, "ns", (uint64_t)(step->seconds * SECOND));
    record_number(line, "launches", step->cost.launches);
    record_number(line, "untimed", step->cost.untimed);
    record_number(line, "rereading", step->cost.rereading);
    record_number(line, "busy_ns", (uint64_t)(step->cost.busy * SECOND));
    record_number(line, "resident_ns", (uint64_t)(step->cost.resident * SECOND));
    record_number(line, "opaque_ns", (uint64_t)(step->cost.opaque * SECOND));
    record_close(line);
}

static void add_loss(struct text *line, const char *whole, const char *staging, struct loss loss)
{
    record_number(line, whole, (uint64_t)(loss_seconds(loss) * SECOND));
    record_number(line, staging, (uint64_t)(loss.staging * SECOND));
}

static void add_outlook(struct text *line, const struct outlook *outlook)
{
    record_open(line, "forecast");
    add_loss(line, "as_it_is_ns", "as_it_is_staging_ns", outlook->as_it_is);
    record_number(line, "as_placed_ns", (uint64_t)(outlook->as_placed * SECOND));
    record_number(line, "more_bytes", outlook->more_bytes);
    add_loss(line, "more_hbm_ns", "more_hbm_staging_ns", outlook->more_hbm);
    add_loss(line, "peer_ns", "peer_staging_ns", outlook->peer);
    add_loss(line, "other_engine_ns", "other_engine_staging_ns", outlook->other_engine);
    record_close(line);
}

/* The traffic of the hottest of the spilled bytes. */
static double traffic_within(const struct sample *sample, double bytes)
{
    double traffic = 0;
    for (size_t level = LEVELS; level-- && bytes > 0;) {
        const struct amount *each = &sample->levels[level];
        traffic += each->bytes > bytes ? each->traffic * bytes / each->bytes : each->traffic;
        bytes -= each->bytes;
    }
    return traffic;
}

static void add_profile(struct text *line, const struct sample *sample)
{
    /* What was used long ago has faded to almost nothing, and is left out. */
    double bytes = 0, traffic = 0;
    for (size_t level = LEVELS; level-- && traffic < 0.999 * sample->total.spilled;) {
        bytes += sample->levels[level].bytes;
        traffic += sample->levels[level].traffic;
    }
    record_number(line, "active_spilled_bytes", (uint64_t)bytes);
    text_add(line, ",\"profile\":[");
    for (int i = 1; i <= PROFILE_POINTS; i++)
        text_format(line, "%s%" PRIu64, i > 1 ? "," : "",
                    millionths(traffic_within(sample, bytes * i / PROFILE_POINTS), traffic));
    text_add(line, "]");
}

/* 6 is the heap's mean, and each digit is a doubling. Only what is all but idle gets 0. */
static char heat_digit(double traffic, double mean)
{
    int levels = (int)level_of(64 * traffic / mean) - (int)level_of(1);
    return (char)('0' + MIN(MAX(levels + 2, 0) / 4, 9));
}

static void add_map(struct text *line, const struct sample *sample)
{
    char heat[MAP_CELLS + 1] = {0}, spilled[MAP_CELLS + 1] = {0};
    for (size_t i = 0; i < MAP_CELLS; i++) {
        const struct amount *cell = &sample->cells[i];
        heat[i] = heat_digit(cell->traffic, MAX(sample->total.traffic / MAP_CELLS, 1));
        spilled[i] = (char)('0' + (int)(9 * cell->spilled / MAX(cell->bytes, 1) + 0.5));
    }
    record_open(line, "map");
    record_number(line, "bytes", (uint64_t)sample->heap_bytes);
    record_string(line, "heat", heat);
    record_string(line, "spilled", spilled);
    record_close(line);
}

static void add_costliest(struct text *line, const struct sample *sample)
{
    const char *comma = "";
    text_add(line, ",\"costliest\":[");
    for (const struct listed *each = sample->listed; each < sample->listed + MOST_LISTED; each++) {
        if (!each->id)
            continue;
        text_format(line, "%s[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", comma, each->id,
                    millionths(each->amount.traffic, sample->total.traffic),
                    millionths(each->amount.spilled, sample->total.spilled));
        comma = ",";
    }
    text_add(line, "]");
}

static void add_fields(struct text *line, const void *state)
{
    const struct sample *sample = state;
    add_totals(line);
    add_card(line, sample->device);
    if (sample->step.seconds > 0)
        add_step(line, &sample->step);
    if (sample->has_outlook)
        add_outlook(line, &sample->outlook);
    add_map(line, sample);
    if (sample->total.traffic > 0) {
        add_profile(line, sample);
        add_costliest(line, sample);
    }
}

static void set_fading(struct sample *sample)
{
    static uint64_t halved_at;
    static double faded_steps;
    uint64_t steps = counter_read(COUNTER_steps);
    sample->steps = faded_steps + (double)(steps - halved_at);
    sample->fading = steps && steps < halved_at + STEPS_PER_HALVING ? 1 : 0.5F;
    if (sample->fading == 1)
        return;
    halved_at = steps;
    faded_steps = sample->steps / 2;
}

static uint64_t outlook_time;

uint64_t samples_outlook_time(void)
{
    return outlook_time;
}

/* Returns the thread's time that it took, less that of the outlook. */
static uint64_t write_sample(void)
{
    static struct sample sample;
    memset(&sample, 0, sizeof sample);
    sample.step = meter_take_step();
    DEVICE_FOREACH (device) {
        sample.heap_bytes += (double)(device->held[TIER_HBM] + device_spilled(device));
        if (device_spilled(device) > (sample.device ? device_spilled(sample.device) : 0))
            sample.device = device;
    }
    if (!sample.device || sample.heap_bytes == 0)
        return 0;
    uint64_t began = thread_time();
    sample.has_outlook =
        sample.step.seconds > 0 && outlook_take(sample.device, &sample.step, &sample.outlook);
    uint64_t worked = thread_time();
    outlook_time += worked - began;
    set_fading(&sample);
    DEVICE_FOREACH (device)
        survey_device(&sample, device);
    log_event("sample", add_fields, &sample);
    return thread_time() - worked;
}

void samples_tend(void)
{
    static uint64_t first_at, next_at;
    if (!log_is_open())
        return;
    meter_round();
    uint64_t now = wall_now();
    if (now < next_at)
        return;
    first_at = first_at ? first_at : now;
    uint64_t work = write_sample();
    uint64_t interval = MIN((now - first_at) / AGE_PER_INTERVAL, LONGEST_INTERVAL);
    next_at = now + MAX(MAX(interval, SHORTEST_INTERVAL), REST_PER_WORK * work);
}
