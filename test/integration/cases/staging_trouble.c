/* Staging runs on the program's own threads, and goes by addresses that it learnt earlier. Neither
 * may hang a job or lose a byte, whatever happens meanwhile. */
#include "allocators.h"
#include "cases.h"
#include "holdings.h"
#include "layers.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    HANG_S = 30,
    STALLED_LAPS = 20,
    STALL_S = 5,
    INTO_THE_WAIT_MS = 100
};

static CUdeviceptr flag;
static CUstream flag_writer;

static void learn_and_stall(bool own_stream)
{
    job_needs_simulator("stalls a stream on purpose");
    learn(lap);
    lap();
    flag = host_word();
    flag_writer = new_stream();
    CU(cuStreamWaitValue32(own_stream ? own.stream : new_stream(), flag, 1,
                           CU_STREAM_WAIT_VALUE_GEQ));
}

static void end_stall(void)
{
    CU(cuStreamWriteValue32(flag_writer, flag, 1, 0));
}

/* More cues than the library keeps records for. One wait is enough to know. */
static void cues_behind_a_stall(void)
{
    learn_and_stall(true);
    double since = test_wall_seconds();
    for (int i = 0; i < STALLED_LAPS; i++)
        read_layers(LAYERS, REREADS);
    CHECK(test_wall_seconds() - since < STALL_S);
    end_stall();
    model_retire();
}

static void *allocate_and_end_stall(void *unused)
{
    CU(cuCtxSetCurrent(gpu.context));
    sleep_ms(INTO_THE_WAIT_MS);
    allocate(GRANULE);
    end_stall();
    return unused;
}

/* As when one thread's kernel waits for another's. */
static void stall_that_another_thread_ends(void)
{
    learn_and_stall(true);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, allocate_and_end_stall, NULL) == 0);
    lap();
    pthread_join(other, NULL);
    model_retire();
}

static void verify_no_timeout(void)
{
    CHECK_EQ(events_counter("gate_timeouts"), 0);
}

/* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp): that is the case. */
static void leave(int number)
{
    (void)number;
    end_stall();
    exit(EXIT_SUCCESS);
}
/* NOLINTEND(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp) */

static void *interrupt(void *thread)
{
    sleep_ms(INTO_THE_WAIT_MS);
    pthread_kill(*(pthread_t *)thread, SIGUSR1);
    return NULL;
}

static void read_until_interrupted(void (*handler)(int))
{
    pthread_t self = pthread_self(), other;
    CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
    CHECK(pthread_create(&other, NULL, interrupt, &self) == 0);
    read_layers(LAYERS, REREADS);
    pthread_join(other, NULL);
    FAIL("the signal was lost");
}

/* Another stream's stall keeps this thread behind the gate that it has closed. */
static void exit_from_a_handler(void)
{
    learn_and_stall(false);
    read_until_interrupted(leave);
}

/* This comes after the library's own handler, when the driver's would. */
static void expect_no_more_advice(void)
{
    plan_failure((struct cudasim_failure){"cuMemAdvise*", 1, CUDA_ERROR_UNKNOWN,
                                          .callers = CUDASIM_OTHER_THREADS});
    end_stall();
    sleep_ms(INTO_THE_WAIT_MS);
    if (plan_failure((struct cudasim_failure){0}))
        _exit(EXIT_FAILURE);
}

static void leave_the_stall(int number)
{
    (void)number;
    exit(EXIT_SUCCESS); /* NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp) */
}

/* The courier waits for the stalled stream, and this thread for the courier. */
static void exit_while_the_courier_waits(void)
{
    job_needs_simulator("stalls a stream on purpose");
    CHECK(atexit(expect_no_more_advice) == 0);
    learn_and_stall(true);
    read_until_interrupted(leave_the_stall);
}

static void *read_while_cancelled(void *stream)
{
    CU(cuCtxSetCurrent(gpu.context));
    own.stream = stream;
    own.total = layer_table;
    pthread_cancel(pthread_self());
    read_layers(LAYERS, REREADS);
    return stream;
}

/* A launch is no cancellation point. */
static void cancelled_thread(void)
{
    learn_and_stall(false);
    pthread_t other;
    void *result;
    CHECK(pthread_create(&other, NULL, read_while_cancelled, own.stream) == 0);
    pthread_join(other, &result);
    CHECK(result == own.stream);
    end_stall();
    model_retire();
}

/* What lies past the operands stands for a structure's padding and unused fields. */
static void lap_with_garbage(void)
{
    static unsigned seed = 1;
    for (size_t i = 0; i < LAYERS; i++) {
        struct gpu_operation operation = {.count = 1};
        for (size_t unused = 1; unused < 8; unused++)
            operation.operands[unused].value = (unsigned)rand_r(&seed) >> rand_r(&seed) % 32;
        multiply_layer(i, operation);
    }
    reader_check();
}

static void garbage_in_arguments(void)
{
    learn(lap_with_garbage);
    run_laps(lap_with_garbage);
    model_retire();
}

/* Each refill has remapped a chunk by the time that its copy is refused. */
static void copies_are_refused(void)
{
    job_needs_simulator("makes calls fail");
    learn(lap);
    for (uint64_t nth = 1; nth <= LAPS; nth++) {
        plan_failure((struct cudasim_failure){"cuMemcpyAsync", nth, CUDA_ERROR_UNKNOWN, true,
                                              CUDASIM_THIS_THREAD});
        read_layers(LAYERS, REREADS);
        CHECK(plan_failure((struct cudasim_failure){0}) || nth > 1);
        reader_check();
    }
    model_retire();
}

/* Returns whether any call was refused. */
static bool laps_with(struct cudasim_failure failure)
{
    plan_failure(failure);
    run_laps(lap);
    return plan_failure((struct cudasim_failure){0});
}

/* Advice for a copy takes as long as its prefetch, and would leave no time to launch. */
static void program_gives_no_advice(void)
{
    job_needs_simulator("makes calls fail");
    learn(lap);
    CHECK(!laps_with((struct cudasim_failure){"cuMem[AP][dr][ve]*", 1, CUDA_ERROR_UNKNOWN, true,
                                              CUDASIM_THIS_THREAD}));
    model_retire();
}

static void couriers_calls_are_refused(void)
{
    job_needs_simulator("makes calls fail");
    learn(lap);
    struct cudasim_failure failures[] = {{.function = "cuMemAdvise*"},
                                         {.function = "cuMemPrefetchAsync*"},
                                         {.function = "cuEventRecord"},
                                         {.function = "cuStreamWaitEvent"}};
    for (size_t i = 0; i < sizeof failures / sizeof failures[0]; i++) {
        failures[i].nth = 2;
        failures[i].error = CUDA_ERROR_UNKNOWN;
        failures[i].callers = CUDASIM_OTHER_THREADS;
        CHECK(laps_with(failures[i]));
    }
    model_retire();
}

static struct buffer extra;

static void lap_with_extra(void)
{
    gpu_sum(extra.at, words_of(extra), REREADS, own.total, own.stream);
    own.wanted += gpu_sum_of_fill(words_of(extra), extra.seed);
    lap();
}

/* The driver shows that room as free until the prefetches that fill it have run. */
static void freed_room_is_filled_once(void)
{
    job_needs_simulator("has the driver hold a known part of the card");
    job_open();
    extra = buffer_new(card / 8);
    model_load();
    until("\"staged\"", lap_with_extra);
    run_laps(lap_with_extra);
    buffer_retire(extra);
    run_laps(lap);
    run_laps(lap);
    model_retire();
}

/* A block or two may go as staging begins. */
static void verify_few_evictions(void)
{
    CHECK(simulator_total("evicted_bytes") <= 4 * GRANULE);
}

/* Each layer comes back from another allocator, and then goes for good with work still queued. */
static void layers_change_allocator(void)
{
    struct block blocks[LAYERS];
    learn(lap);
    for (size_t i = 0; i < LAYERS; i++) {
        size_t bytes = layers[i].bytes;
        buffer_retire(layers[i]);
        blocks[i] = block_new(&allocators[i % ALLOCATOR_COUNT], bytes, own.stream);
        layers[i] = buffer_adopt(blocks[i].at, bytes);
        if (i % LAPS == 0)
            lap();
    }
    run_laps(lap);
    for (size_t left = LAYERS; left--;) {
        read_layers(left + 1, REREADS);
        block_free(blocks[left]);
    }
    reader_check();
}

/* The cues' events end with it, and the next model is likely to get the same addresses. */
static void context_ends(void)
{
    learn(lap);
    read_layers(LAYERS, REREADS);
    CU(cuDevicePrimaryCtxReset(0));
    CU(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    CU(cuCtxSetCurrent(gpu.context));
    job_adopt_context();
    model_load();
    run_laps(lap);
    run_laps(lap);
    model_retire();
}

const struct test_case staging_trouble_cases[] = {
    {"staging/cues-behind-a-stall", cues_behind_a_stall, .timeout_s = HANG_S},
    {"staging/stall-that-another-thread-ends", stall_that_another_thread_ends,
     .verify = verify_no_timeout},
    {"staging/exit-from-a-handler", exit_from_a_handler, {MAPPED_ONLY}, .timeout_s = HANG_S},
    {"staging/exit-from-a-waiting-threads-handler", exit_while_the_courier_waits, .managed = true,
     .timeout_s = HANG_S},
    {"staging/program-gives-no-advice", program_gives_no_advice, .managed = true,
     .verify = verify_staged},
    {"staging/advice-and-prefetches-are-refused", couriers_calls_are_refused, .managed = true,
     .verify = verify_staged},
    {"staging/freed-room-is-filled-once",
     freed_room_is_filled_once,
     {"CUDASIM_HBM=256M", "CUDASIM_DRIVER_BYTES=32M", "VRAMPOOL_TIERS=host=1G"},
     .managed = true,
     .verify = verify_few_evictions},
    {"staging/cancelled-thread", cancelled_thread, {MAPPED_ONLY}, .timeout_s = HANG_S},
    {"staging/garbage-in-arguments", garbage_in_arguments, .verify = verify_staged},
    {.name = "staging/copies-are-refused", .run = copies_are_refused, {MAPPED_ONLY}},
    {.name = "staging/layers-change-allocator", .run = layers_change_allocator},
    {.name = "staging/context-ends", .run = context_ends},
    {0},
};
