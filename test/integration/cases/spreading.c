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
        read_layer(i, 1);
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

/* The 16 resident layers take the thread 5 ms, and the other 8 take the link as long. */
static void slow_thread(void)
{
    begin();
    double first = seconds;
    until("\"spread\"", step);
    AWAIT(seconds < 0.85 * first, {
        step();
        sleep_ms(10);
    });
    model_retire();
}

static void quick_thread(void)
{
    begin();
    for (int i = 0; i < STEPS; i++) {
        step();
        sleep_ms(10);
    }
    CHECK(!has_moved_for("\"spread\""));
    model_retire();
}

const struct test_case spreading_cases[] = {
    {.name = "spreading/hides-a-slow-thread", .run = slow_thread, {LARGE_LAYERS, SLOW_THREAD}},
    {.name = "spreading/not-for-a-quick-thread", .run = quick_thread, {LARGE_LAYERS}},
    {0},
};
