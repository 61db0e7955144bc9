/* What the log gathers for `vrampool report`. */
#include "cases.h"
#include "graph.h"
#include "job.h"
#include "json.h"
#include "layers.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

#define PARTS 12

/* It is not inlined, so that its stack differs. */
static __attribute__((noinline)) uint64_t origin_of_another_place(void)
{
    CUdeviceptr at;
    CU(cuMemAlloc(&at, GRANULE));
    return json_integer(events_latest(at).line, "origin");
}

static void origins(void)
{
    job_open();
    uint64_t numbers[2];
    size_t before = events_count(EVENT_ORIGIN);
    for (volatile size_t i = 0; i < TEST_COUNT(numbers); i++)
        numbers[i] = json_integer(events_latest(allocate(GRANULE)).line, "origin");
    CHECK_EQ(numbers[0], numbers[1]);
    CHECK_EQ(events_count(EVENT_ORIGIN), before + 1);

    uint64_t other = origin_of_another_place();
    CHECK(other != numbers[0]);
    const char *line = events_last_line(EVENT_ORIGIN);
    CHECK_EQ(json_integer(line, "origin"), other);
    CHECK(json_has_text(json_find(line, "frames") + 1, "library", "integration"));
}

static double run_step(struct buffer whole, CUdeviceptr out)
{
    struct gpu_timer timer = gpu_timer_start(main_stream);
    for (size_t i = 0; i < PARTS; i++) {
        struct buffer part = buffer_part(whole, i, PARTS);
        gpu_sum(part.at, words_of(part), 1, out, main_stream);
    }
    return gpu_timer_stop(timer);
}

static bool is_near(const char *step, const char *key, double seconds, double share)
{
    return fabs((double)json_integer(step, key) / 1e9 / seconds - 1) < share;
}

static bool has_sampled(double seconds)
{
    const char *step = json_find(events_last_line(EVENT_SAMPLE), "step");
    return step && json_integer(step, "launches") == PARTS && is_near(step, "ns", seconds, 0.15) &&
           is_near(step, "busy_ns", seconds, 0.15) &&
           json_integer(step, "resident_ns") < json_integer(step, "ns") / 4;
}

/* The totals start with the filling, so they only approach the share that is spilled. */
static bool link_has_a_third(void)
{
    const char *totals = json_find(events_last_line(EVENT_SAMPLE), "totals");
    double link = (double)json_integer(totals, "host_traffic_bytes");
    double share = link / (link + (double)json_integer(totals, "hbm_traffic_bytes"));
    return share > 0.25 && share < 0.5;
}

static void steps(void)
{
    job_open();
    job_needs_simulator("on a card, the pauses between its steps would count");
    CUdeviceptr out = allocate(sizeof(uint64_t));
    struct buffer whole = buffer_new(card + card / 2);
    AWAIT(has_sampled(run_step(whole, out)) && link_has_a_third(), sleep_ms(5));

    const char *costliest = text_of("[[%d,", (int)events_latest(whole.at).id);
    CHECK(!strncmp(json_find(events_last_line(EVENT_SAMPLE), "costliest"), costliest,
                   strlen(costliest)));
    buffer_retire(whole);
}

static struct {
    CUcontext context;
    struct buffer whole;
    CUdeviceptr out;
} relay;

static void run_parts(size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        struct buffer part = buffer_part(relay.whole, i, PARTS);
        gpu_sum(part.at, 1024, 1, relay.out, main_stream);
    }
}

static void *run_backward(void *unused)
{
    CU(cuCtxSetCurrent(relay.context));
    run_parts(PARTS / 3, PARTS);
    return unused;
}

/* Many steps go by between two looks of the sampler. */
static bool has_timed_relay(uint64_t *launches)
{
    for (int step = 0; step < 32; step++) {
        pthread_t thread;
        run_parts(0, PARTS / 3);
        CHECK(!pthread_create(&thread, NULL, run_backward, NULL) && !pthread_join(thread, NULL));
    }
    CU(cuStreamSynchronize(main_stream));
    const char *timed = json_find(events_last_line(EVENT_SAMPLE), "step");
    *launches = timed ? json_integer(timed, "launches") : 0;
    return timed;
}

/* PyTorch's backward pass runs on another thread. */
static void two_threads(void)
{
    job_open();
    CU(cuCtxGetCurrent(&relay.context));
    relay.out = allocate(sizeof(uint64_t));
    relay.whole = buffer_new(card + card / 2);
    uint64_t launches;
    AWAIT(has_timed_relay(&launches), sleep_ms(5));
    CHECK_EQ(launches, PARTS);
    buffer_retire(relay.whole);
}

/* A layer takes the same time in HBM wherever the others are. */
static double resident_lap(void)
{
    struct buffer layer = buffer_new(card * 3 / 2 / LAYERS);
    CUdeviceptr out = allocate(sizeof(uint64_t));
    struct gpu_timer timer = gpu_timer_start(main_stream);
    for (size_t i = 0; i < LAYERS; i++)
        gpu_sum(layer.at, words_of(layer), REREADS, out, main_stream);
    double seconds = gpu_timer_stop(timer);
    buffer_retire(layer);
    return seconds;
}

/* Only the managed engine stages while the job computes. */
static bool has_forecast(double resident)
{
    lap();
    const char *line = events_last_line(EVENT_SAMPLE), *forecast = json_find(line, "forecast");
    if (!forecast || !moves_for("\"staged\""))
        return false;
    uint64_t lost = json_integer(forecast, "as_it_is_ns");
    return is_near(json_find(line, "step"), "resident_ns", resident, 0.15) &&
           json_integer(forecast, "more_hbm_ns") < lost &&
           (json_integer(forecast, "other_engine_ns") > lost) == job_is_managed();
}

static void forecast(void)
{
    job_open();
    job_needs_simulator("on a card, the pauses between its steps would count");
    double resident = resident_lap();
    model_load();
    AWAIT(has_forecast(resident), sleep_ms(20));
    model_retire();
}

static bool has_timed_graph(CUgraphExec graph, bool is_opaque)
{
    keep_busy(main_stream);
    CU(cuGraphLaunch(graph, main_stream));
    CU(cuStreamSynchronize(main_stream));
    const char *step = json_find(events_last_line(EVENT_SAMPLE), "step");
    return step && json_integer(step, "busy_ns") &&
           json_integer(step, "opaque_ns") == (is_opaque ? json_integer(step, "busy_ns") : 0);
}

/* No one buffer is large. */
static void run_graph(size_t part_read, bool is_opaque)
{
    job_open();
    CUdeviceptr out = allocate(sizeof(uint64_t));
    struct buffer buffers[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        buffers[i] = buffer_new(card * 3 / 2 / PARTS);
    capture_begin(main_stream);
    for (size_t i = 0; i < PARTS; i++)
        gpu_sum(buffers[i].at, words_of(buffers[i]) / part_read, 1, out, main_stream);
    CUgraphExec graph = capture_end(main_stream);
    AWAIT(has_timed_graph(graph, is_opaque), sleep_ms(5));
    for (size_t i = 0; i < PARTS; i++)
        buffer_retire(buffers[i]);
}

static void sparse_graph(void)
{
    run_graph(8, true);
}

static void dense_graph(void)
{
    run_graph(1, false);
}

static void none_while_it_fits(void)
{
    job_open();
    heat_at_length(buffer_new(card / 2));
    CHECK_EQ(events_count(EVENT_SAMPLE), 0);
}

const struct test_case sample_cases[] = {
    {.name = "samples/origins", .run = origins},
    {.name = "samples/steps", .run = steps},
    {.name = "samples/two-threads", .run = two_threads},
    {.name = "samples/forecast", .run = forecast},
    {.name = "samples/sparse-graph", .run = sparse_graph},
    {.name = "samples/dense-graph", .run = dense_graph},
    {.name = "samples/none-while-it-fits", .run = none_while_it_fits},
    {0},
};
