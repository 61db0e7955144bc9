/* A stream that is stuck or never idle must hold up only what it would hold up natively. */
#include "cases.h"
#include "job.h"

#include <pthread.h>

enum {
    HANG_S = 20,       /* these cases fail by hanging */
    QUEUE_DEPTH = 1020 /* what a stream takes before it blocks the caller */
};

static void open_for_stalls(void)
{
    job_needs_simulator("stalls a stream on purpose");
    job_open();
}

static void stall(CUstream stream, CUdeviceptr flag, uint32_t until)
{
    CU(cuStreamWaitValue32(stream, flag, until, CU_STREAM_WAIT_VALUE_GEQ));
}

/* The library tries a move while one stream waits for another, which has yet to be given work. */
static void try_to_move_behind_a_stall(unsigned stream_flags, unsigned queued_behind)
{
    open_for_stalls();
    CUstream waiter, writer;
    CU(cuStreamCreate(&waiter, stream_flags));
    CU(cuStreamCreate(&writer, stream_flags));
    CUdeviceptr flag = host_word(), filler = host_word();
    struct overflow overflow = overflow_new(card / 4);
    CU(cuMemFree(overflow.ballast.at));
    stall(waiter, flag, 1);
    for (unsigned i = 0; i < queued_behind; i++)
        CU(cuStreamWriteValue32(waiter, filler, i, 0));
    idle_at_length();

    CU(cuStreamWriteValue32(writer, flag, 1, 0));
    CU(cuStreamSynchronize(waiter));
    AWAIT(is_resident(overflow.spilled), sleep_ms(5));
    buffer_retire(overflow.spilled);
}

static void blocking_streams_stay_independent(void)
{
    try_to_move_behind_a_stall(CU_STREAM_DEFAULT, 0);
}

static void full_stream_does_not_shut_the_gate(void)
{
    try_to_move_behind_a_stall(CU_STREAM_NON_BLOCKING, QUEUE_DEPTH - 1);
}

static void *destroy_context(void *context)
{
    CU(cuCtxDestroy(context));
    return NULL;
}

static void destroy_leaves_other_gpus_alone(void)
{
    open_for_stalls();
    struct overflow overflow = overflow_new(card / 4);
    CUdeviceptr flag = host_word();
    CUcontext doomed = new_context(1);
    stall(new_stream(), flag, 1);
    CU(cuCtxSetCurrent(gpu.context));
    pthread_t destroyer;
    CHECK(pthread_create(&destroyer, NULL, destroy_context, doomed) == 0);
    sleep_ms(200);

    CUdeviceptr small = allocate(4 * KIB);
    CHECK_MSG(pthread_tryjoin_np(destroyer, NULL) != 0, "the destroy did not wait for its stream");
    CU(cuStreamWriteValue32(main_stream, flag, 1, 0));
    pthread_join(destroyer, NULL);
    buffer_retire(buffer_adopt(small, 4 * KIB));
    overflow_retire(overflow);
}

/* The stream advances, but always has a third of a second of work ahead of it. */
static void deferred_free_ends_on_a_busy_gpu(void)
{
    enum {
        BACKLOG = 16,
        STEP_MS = 20
    };
    open_for_stalls();
    size_t before = native_free_bytes();
    CUdeviceptr flag = host_word(), at = allocate(card / 2);
    volatile uint32_t *reached = (uint32_t *)flag;
    uint32_t queued = 0;
    while (queued < BACKLOG)
        stall(main_stream, flag, ++queued);
    CU(cuMemFreeAsync(at, main_stream));
    AWAIT(native_free_bytes() == before, {
        stall(main_stream, flag, ++queued);
        *reached = queued - BACKLOG;
        if (test_current()->data)
            free_bytes(); /* collects too, beside the library's thread */
        sleep_ms(STEP_MS);
    });
    *reached = queued;
    finish_work();
}

static void managed_free_holds_up_no_one(void)
{
    open_for_stalls();
    size_t before = native_free_bytes();
    CUdeviceptr flag = host_word(), at = allocate(card / 2);
    stall(main_stream, flag, 1);
    CU(cuMemFreeAsync(at, main_stream));
    free_bytes(); /* begins a drain */
    stall(main_stream, flag, 2);
    sleep_ms(50); /* a drain that began before this has given up */
    *(volatile uint32_t *)flag = 1;
    sleep_ms(200);
    CHECK(free_bytes() < before);
    *(volatile uint32_t *)flag = 2;
    AWAIT(native_free_bytes() == before, sleep_ms(5));
}

static void outlast_the_gate(void *unused)
{
    (void)unused;
    idle_at_length();
}

static void sync_memops_waits_for_a_busy_gpu(void)
{
    open_for_stalls();
    struct buffer ballast = buffer_new(card / 4 * 3), shared = buffer_new(card / 8 * 3);
    CHECK(!is_resident(shared));
    CU(cuLaunchHostFunc(new_stream(), outlast_the_gate, NULL));
    CU(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, shared.at));
    CHECK_EQ(native_in_hbm(shared.at, shared.bytes), shared.bytes);
    buffer_retire(shared);
    buffer_retire(ballast);
}

const struct test_case stall_cases[] = {
    {.name = "stall/old-driver-blocking-streams",
     .run = blocking_streams_stay_independent,
     {OLD_DRIVER},
     .timeout_s = HANG_S},
    {.name = "stall/old-driver-full-stream",
     .run = full_stream_does_not_shut_the_gate,
     {OLD_DRIVER},
     .timeout_s = HANG_S},
    {.name = "stall/destroy-on-another-gpu",
     .run = destroy_leaves_other_gpus_alone,
     {"CUDASIM_GPUS=2"},
     .timeout_s = HANG_S},
    {.name = "stall/deferred-free-is-not-starved",
     .run = deferred_free_ends_on_a_busy_gpu,
     .timeout_s = HANG_S},
    {.name = "stall/deferred-free-is-not-starved-by-polls",
     .run = deferred_free_ends_on_a_busy_gpu,
     .timeout_s = HANG_S,
     .data = "polls"},
    {.name = "paging/deferred-free-waits-for-an-idle-gpu",
     .run = managed_free_holds_up_no_one,
     .timeout_s = HANG_S,
     .managed = true},
    {.name = "stall/sync-memops-on-a-busy-gpu", .run = sync_memops_waits_for_a_busy_gpu},
    {0},
};
