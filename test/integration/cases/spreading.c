/* A decoding step whose thread is slower than the card, with its spilled layers at the end. */
#include "../../../tools/simulator/inspect.h"
#include "cases.h"
#include "layers.h"

#define LARGE_LAYERS "CUDASIM_HBM=1G", "VRAMPOOL_HBM=512M", "VRAMPOOL_TIERS=host=2G"
#define SLOW_THREAD "CUDASIM_LAUNCH_US=22"

enum {
    SMALL_LAUNCHES = 12,
    STEPS = 40
};

static CUdeviceptr scratch;
static double seconds;
static void (*after_layer)(void);

static void read_once(size_t layer)
{
    read_layer(layer, 1);
}

static void (*use_layer)(size_t layer) = read_once;

static void step(void)
{
    __typeof__(&cudasim_prepare_launch) prepare = NATIVE(cudasim_prepare_launch);
    struct gpu_timer timer = gpu_timer_start(own.stream);
    for (size_t i = 0; i < LAYERS; i++) {
        for (int small = 0; small < SMALL_LAUNCHES; small++) {
            prepare();
            gpu_add(scratch, 1, 1, own.stream);
        }
        prepare();
        use_layer(i);
        if (after_layer)
            after_layer();
    }
    seconds = gpu_timer_stop(timer);
    reader_check();
}

static void begin(void)
{
    job_needs_simulator("needs a thread of a known pace");
    job_open();
    scratch = allocate(GRANULE);
    model_load();
    idle_at_length();
    step();
}

static void spreads_down_to(double most_seconds)
{
    begin();
    until("\"spread\"", step);
    AWAIT(seconds < most_seconds, {
        step();
        sleep_ms(10);
    });
    model_retire();
}

/* The 16 resident layers take the thread 5 ms, and the other 8 take the link as long. Those add up
 * at first, and the thread needs 7.7 ms for all. */
static void slow_thread(void)
{
    spreads_down_to(9.5e-3);
}

/* In halves, so that there are operands enough for a fixed set. */
static void read_twice(size_t layer)
{
    for (size_t i = 0; i < 2; i++) {
        struct buffer half = buffer_part(layers[layer], i, 2);
        gpu_sum(half.at, words_of(half), 2, own.total, own.stream);
    }
    expect_read(layer);
}

/* As for a short prompt. The link takes 10.5 ms, to which the thread would add 5. */
static void under_a_fixed_set(void)
{
    use_layer = read_twice;
    spreads_down_to(13.5e-3);
}

static void nothing_is_spread(void)
{
    begin();
    for (int i = 0; i < STEPS; i++) {
        step();
        sleep_ms(10);
    }
    CHECK(!moves_for("\"spread\""));
    model_retire();
}

static void sync_stream(void)
{
    CU(cuStreamSynchronize(own.stream));
}

static void thread_syncs(void)
{
    after_layer = sync_stream;
    nothing_is_spread();
}

static void upload(void)
{
    static void *pinned;
    if (!pinned)
        CU(cuMemHostAlloc(&pinned, GRANULE, 0));
    for (int i = 0; i < 6; i++)
        CU(cuMemcpyHtoDAsync(scratch, pinned, GRANULE, own.stream));
}

static void thread_copies(void)
{
    after_layer = upload;
    nothing_is_spread();
}

const struct test_case spreading_cases[] = {
    {.name = "spreading/hides-a-slow-thread", .run = slow_thread, {LARGE_LAYERS, SLOW_THREAD}},
    {.name = "spreading/under-a-fixed-set",
     .run = under_a_fixed_set,
     {LARGE_LAYERS, SLOW_THREAD, MAPPED_ONLY}},
    {.name = "spreading/not-for-a-quick-thread", .run = nothing_is_spread, {LARGE_LAYERS}},
    {.name = "spreading/not-for-one-that-syncs", .run = thread_syncs, {LARGE_LAYERS, SLOW_THREAD}},
    {.name = "spreading/not-for-copies", .run = thread_copies, {LARGE_LAYERS}},
    {0},
};
