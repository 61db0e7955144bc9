/* Calls that are legal while another thread captures must do all their work, and spare its graph.
 */
#include "cases.h"
#include "graph.h"
#include "job.h"

#include <pthread.h>

static struct {
    pthread_t thread;
    pthread_barrier_t step;
    CUstreamCaptureMode mode;
} capturer;

static void *hold_a_capture(void *stream)
{
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuStreamBeginCapture(stream, capturer.mode));
    pthread_barrier_wait(&capturer.step);
    pthread_barrier_wait(&capturer.step);
    CU(cuGraphExecDestroy(capture_end(stream)));
    return NULL;
}

static void capturer_begin(CUstreamCaptureMode mode)
{
    capturer.mode = mode;
    CHECK(pthread_barrier_init(&capturer.step, NULL, 2) == 0);
    CHECK(pthread_create(&capturer.thread, NULL, hold_a_capture, new_stream()) == 0);
    pthread_barrier_wait(&capturer.step);
}

static void capturer_end(void)
{
    pthread_barrier_wait(&capturer.step);
    pthread_join(capturer.thread, NULL);
}

static void free_still_waits(void)
{
    job_needs_simulator("frees memory under queued work");
    job_open();
    struct buffer buffer = buffer_new(card / 8);
    uint64_t *seen = (uint64_t *)host_word();
    capturer_begin(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    buffer_add(&buffer, 77, main_stream);
    CU(cuMemcpyDtoHAsync(seen, buffer.at, sizeof *seen, main_stream));
    CU(cuMemFree(buffer.at));
    CHECK_EQ(*seen, buffer.seed);
    capturer_end();
    AWAIT(free_bytes() == card, sleep_ms(5));
}

/* From pageable memory to a host chunk, which the library copies singly, with waits. */
static void batch_copy_spares_the_capture(void)
{
    job_needs_simulator("the copy crashes a real driver if the library lets it through");
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    uint64_t words[512];
    struct buffer target = {overflow.spilled.at, sizeof words, 42};
    for (size_t i = 0; i < TEST_COUNT(words); i++)
        words[i] = target.seed + i;
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_ANY};
    capturer_begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemcpyBatchAsync(&target.at, &(CUdeviceptr){(CUdeviceptr)words}, &target.bytes, 1,
                          &attributes, &(size_t){0}, 1, main_stream));
    capturer_end();
    buffer_check(target);
}

const struct test_case beside_capture_cases[] = {
    {.name = "beside-capture/free-still-waits", .run = free_still_waits, {LATE_WORK}},
    {.name = "beside-capture/batch-copy", .run = batch_copy_spares_the_capture},
    {0},
};
