/* On a card the job is far ahead of the GPU, and a step may outlast any of the library's deadlines.
 */
#include "cases.h"
#include "json.h"
#include "layers.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    HANG_S = 20,
    PAST_A_FULL_STREAM = 1100,
    PARTS = 4,
    SLOW_PASSES = 3000, /* a part off the card then takes 60 ms */
    FIRST_SPILLED = LAYERS * 2 / 3
};

static void read_in_parts(size_t layer, unsigned passes)
{
    for (size_t i = 0; i < PARTS; i++) {
        struct buffer part = buffer_part(layers[layer], i, PARTS);
        gpu_sum(part.at, words_of(part), passes, own.total, own.stream);
        own.wanted += gpu_sum_of_fill(words_of(part), part.seed);
    }
}

/* Its first launches ask for a move, which must then wait two seconds for the rest. */
static void gate_waits_for_long_work(void)
{
    job_needs_simulator("needs kernels of a known length");
    model_new();
    idle_at_length();
    for (size_t i = FIRST_SPILLED; i < LAYERS; i++)
        read_in_parts(i, SLOW_PASSES);
    reader_check();
    AWAIT(moves_for("\"hot\""), sleep_ms(5));
    model_retire();
}

static void verify_only_waited(void)
{
    CHECK_EQ(events_counter("gate_timeouts"), 0);
    uint64_t lost = events_counter("gate_lost_ns");
    CHECK(lost > 0 && lost < events_counter("gate_closed_ns") / 2);
}

static CUdeviceptr flag;
static atomic_bool launched, stopping;

static pthread_t start_thread(void *(*run)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, NULL) == 0);
    return thread;
}

static void *serve(void *unused)
{
    CU(cuCtxSetCurrent(gpu.context));
    CUstream stream = new_stream();
    for (; !stopping; sleep_ms(20)) {
        gpu_add(layers[0].at, 1, 0, stream);
        CU(cuStreamSynchronize(stream));
        launched = true;
    }
    return unused;
}

static void verify_some_timeout(void)
{
    CHECK(events_counter("gate_timeouts") > 0);
}

/* A thread that has no work queued loses all the time that it is held. */
static void gate_opens_for_an_idle_thread(void)
{
    job_needs_simulator("needs kernels of a known length");
    model_new();
    idle_at_length();
    pthread_t server = start_thread(serve);
    AWAIT(launched, sleep_ms(1));
    for (size_t i = FIRST_SPILLED; i < LAYERS; i++)
        read_in_parts(i, SLOW_PASSES);
    reader_check();
    stopping = true;
    pthread_join(server, NULL);
    model_retire();
}

static void *overfill_a_stream(void *unused)
{
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuStreamWaitValue32(main_stream, flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    for (int i = 0; i < PAST_A_FULL_STREAM; i++)
        CU(cuStreamWriteValue32(main_stream, flag, 1, 0));
    return unused;
}

static void heat_by_copy(struct buffer buffer, CUstream stream)
{
    CU(cuMemcpyAsync(buffer.at, buffer.at + buffer.bytes / 2, buffer.bytes / 2, stream));
    CU(cuStreamSynchronize(stream));
    sleep_ms(1);
}

/* While that thread is blocked, the driver makes no events for others. */
static void deadline_holds_beside_a_full_stream(void)
{
    job_needs_simulator("stalls a stream on purpose");
    model_new();
    CUstream beside = new_stream();
    flag = host_word();
    idle_at_length();
    pthread_t filler = start_thread(overfill_a_stream);
    idle_at_length();
    for (int i = 0; i < 100; i++)
        heat_by_copy(layers[LAYERS - 1], beside);
    sleep_ms(200);
    CU(cuStreamWriteValue32(beside, flag, 1, 0));
    pthread_join(filler, NULL);
    finish_work();
}

/* The driver would give it the freed memory at once. */
static void queued_frees_are_no_shortage(void)
{
    job_needs_simulator("needs kernels of a known length");
    job_open();
    CUdeviceptr first, second, both;
    CU(cuMemAllocAsync(&first, card * 3 / 8, main_stream));
    CU(cuMemAllocAsync(&second, card * 3 / 8, main_stream));
    CUdeviceptr slow;
    CU(cuMemHostAlloc((void **)&slow, MIB, CU_MEMHOSTALLOC_DEVICEMAP));
    for (int i = 0; i < 45; i++)
        gpu_sum(slow, MIB / sizeof(uint64_t), SLOW_PASSES, first, main_stream);
    CU(cuMemFreeAsync(first, main_stream));
    CU(cuMemFreeAsync(second, main_stream));
    CU(cuMemAllocAsync(&both, card * 5 / 8, main_stream));
    buffer_retire(buffer_adopt(both, card * 5 / 8));
}

/* Nothing is launched after the move, so a schedule can come only from the laps that were queued.
 */
static void queued_launches_outlast_a_move(void)
{
    job_needs_simulator("stalls a stream on purpose");
    model_new();
    struct buffer other = buffer_new(card / 32);
    CUstream beside = new_stream();
    flag = host_word();
    idle_at_length();
    CU(cuStreamWaitValue32(own.stream, flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    for (int i = 0; i < 3; i++)
        read_layers(LAYERS, REREADS);
    AWAIT(is_resident(other), heat_by_copy(other, beside));
    *(volatile uint32_t *)flag = 1;
    reader_check();
    AWAIT(moves_for("\"staged\""), sleep_ms(10));
    model_retire();
}

static void slow_lap(void)
{
    for (size_t i = 0; i < LAYERS; i++)
        read_in_parts(i, SLOW_PASSES / 4);
    reader_check();
}

static void learns_in_real_time(void)
{
    job_needs_simulator("needs kernels of a known length");
    learn(slow_lap);
    run_laps(slow_lap);
    model_retire();
}

enum {
    MOST_WEIGHTS = 400,
    WEIGHT_MIB = 256
};

static CUdeviceptr weights[MOST_WEIGHTS], weights_total;
static size_t weight_count;

static void weights_new(size_t count)
{
    job_needs_simulator("needs kernels of a known length");
    gpu_open();
    CU(cuMemAlloc(&weights_total, sizeof(uint64_t)));
    for (; weight_count < count; weight_count++)
        CU(cuMemAlloc(&weights[weight_count], WEIGHT_MIB * MIB));
    CU(cuCtxSynchronize());
}

static void read_weights(int laps, unsigned passes)
{
    for (int lap = 0; lap < laps; lap++) {
        for (size_t i = 0; i < weight_count; i++)
            gpu_sum(weights[i], WEIGHT_MIB * MIB / sizeof(uint64_t), passes, weights_total, NULL);
        CU(cuCtxSynchronize());
    }
}

/* A lap takes 1.6 s, so its first layers seem long unused as its last are read, and launches are
 * heard of long before they meet a probe. Neither is a sign of hidden work. */
static void long_loop_moves_nothing(void)
{
    weights_new(MOST_WEIGHTS);
    read_weights(6, 1);
    CHECK(!moves_for("\"hot\""));
}

static uint64_t probes_so_far(void)
{
    return json_integer(json_find(events_last_line(EVENT_SAMPLE), "totals"), "probes");
}

/* Rereading makes this lap take 1.4 s, and a limit on moves keeps it from being staged. Arguments
 * that are believed get four probes a second, and hidden work about seventy. */
static void loop_is_long_by_rereading(void)
{
    weights_new(24);
    read_weights(5, REREADS);
    uint64_t before = probes_so_far();
    double began = test_wall_seconds();
    read_weights(3, REREADS);
    CHECK((double)(probes_so_far() - before) < 15 * (test_wall_seconds() - began));
}

const struct test_case backlog_cases[] = {
    {"backlog/gate-waits-for-long-work",
     gate_waits_for_long_work,
     {MAPPED_ONLY, REAL_TIME},
     .verify = verify_only_waited},
    {"backlog/gate-opens-for-an-idle-thread",
     gate_opens_for_an_idle_thread,
     {MAPPED_ONLY, REAL_TIME},
     .verify = verify_some_timeout},
    {"backlog/deadline-holds-beside-a-full-stream",
     deadline_holds_beside_a_full_stream,
     {MAPPED_ONLY},
     .timeout_s = HANG_S},
    {.name = "backlog/queued-frees-are-no-shortage",
     .run = queued_frees_are_no_shortage,
     {"VRAMPOOL_SIZE=64M", REAL_TIME}},
    {.name = "backlog/queued-launches-outlast-a-move",
     .run = queued_launches_outlast_a_move,
     .managed = true},
    {.name = "backlog/long-loop-moves-nothing",
     .run = long_loop_moves_nothing,
     {REAL_TIME, "CUDASIM_HBM=32G", "VRAMPOOL_HBM=24G", "VRAMPOOL_TIERS=host=256G"},
     .timeout_s = 120,
     .managed = true},
    {.name = "backlog/long-rereading-loop-is-believed",
     .run = loop_is_long_by_rereading,
     {REAL_TIME, "CUDASIM_HBM=8G", "VRAMPOOL_HBM=4G", "VRAMPOOL_TIERS=host=16G",
      "VRAMPOOL_MOVE_RATE=50G"},
     .timeout_s = 120,
     .managed = true},
    {"backlog/learns-in-real-time", learns_in_real_time, {REAL_TIME}, .verify = verify_staged},
    {0},
};
