/* cuMemFree waits for running work, which an unmap does not. */
#include "cases.h"
#include "job.h"

/* Queues a long kernel that sums the buffer, and returns where the sum goes. */
static volatile uint64_t *start_long_sum(struct buffer buffer, CUstream stream)
{
    CUdeviceptr sum = host_word();
    for (int i = 0; i < 4; i++)
        gpu_sum(buffer.at, words_of(buffer), 8, sum, stream);
    return (uint64_t *)sum;
}

static void check_long_sum(const volatile uint64_t *sum, struct buffer buffer)
{
    CHECK_EQ(*sum, 4 * gpu_sum_of_fill(words_of(buffer), buffer.seed));
}

static void free_under_a_kernel(struct buffer buffer)
{
    volatile uint64_t *sum = start_long_sum(buffer, new_stream());
    CU(cuMemFree(buffer.at));
    check_long_sum(sum, buffer);
}

static void free_waits_for_kernels(void)
{
    job_open();
    free_under_a_kernel(buffer_new(card / 2));
    struct overflow overflow = overflow_new(card / 4);
    struct buffer small[4];
    for (size_t i = 0; i < TEST_COUNT(small); i++)
        small[i] = buffer_new(GRANULE - 8);
    for (size_t i = TEST_COUNT(small); i-- > 0;)
        free_under_a_kernel(small[i]);
    free_under_a_kernel(overflow.spilled);
    free_under_a_kernel(overflow.ballast);
}

static void free_async_of_plain_memory(void)
{
    job_open();
    size_t before = free_bytes();
    struct buffer buffers[] = {buffer_new(card + card / 4), buffer_new(4096)};
    CUstream stream = new_stream();
    for (size_t i = 0; i < TEST_COUNT(buffers); i++) {
        volatile uint64_t *sum = start_long_sum(buffers[i], stream);
        CU(cuMemFreeAsync(buffers[i].at, stream));
        free_bytes(); /* tempts the library to release it early */
        CU(cuStreamSynchronize(stream));
        check_long_sum(sum, buffers[i]);
    }
    AWAIT(is_freed(buffers[0].at) && free_bytes() == before, sleep_ms(5));
}

struct mistakes {
    CUresult null, inside, twice, empty, nowhere, no_context;
};

static struct mistakes make_mistakes(__typeof__(&cuMemAlloc) take, __typeof__(&cuMemFree) give)
{
    struct mistakes answers;
    CUdeviceptr at;
    CU(take(&at, card / 4));
    answers.null = give(0);
    answers.inside = give(at + 256);
    CU(give(at));
    answers.twice = give(at);
    answers.empty = take(&at, 0);
    answers.nowhere = take(NULL, card / 4);
    CU(cuCtxSetCurrent(NULL));
    answers.no_context = take(&at, card / 4);
    CU(cuCtxSetCurrent(gpu.context));
    return answers;
}

static void mistakes_get_native_errors(void)
{
    job_open();
    struct mistakes native = make_mistakes(NATIVE(cuMemAlloc), NATIVE(cuMemFree));
    struct buffer ballast = buffer_new(card);
    struct mistakes ours = make_mistakes(cuMemAlloc, cuMemFree);
    CU_IS(ours.null, native.null);
    CU_IS(ours.inside, native.inside);
    CU_IS(ours.twice, native.twice);
    CU_IS(ours.empty, native.empty);
    CU_IS(ours.nowhere, native.nowhere);
    CU_IS(ours.no_context, native.no_context);
    buffer_retire(ballast);
}

const struct test_case free_cases[] = {
    {.name = "free/waits-for-kernels", .run = free_waits_for_kernels, {LATE_WORK}},
    {.name = "free/waits-on-an-old-driver", .run = free_waits_for_kernels, {OLD_DRIVER, LATE_WORK}},
    {.name = "free/async-of-plain-memory", .run = free_async_of_plain_memory, {LATE_WORK}},
    {.name = "free/mistakes-get-native-errors", .run = mistakes_get_native_errors},
    {0},
};
