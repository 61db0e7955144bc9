/* The end of a context takes its own memory, at the right time, and nobody else's. */
#define CUDA_ENABLE_DEPRECATED /* cuCtxAttach and cuCtxDetach */

#include "cases.h"
#include "job.h"

#include <pthread.h>
#include <unistd.h>

/* Registered pages go with the context that registered them. */
static void small_spills_outlive_another_context(void)
{
    job_open();
    allocate(card);
    CUcontext doomed = new_context(0);
    CHECK(events_latest(allocate(4 * KIB)).spilled > 0);
    new_context(0);
    job_adopt_context();
    struct buffer survivor = buffer_new(4 * KIB);
    CHECK_EQ(in_hbm(survivor), 0);
    CU(cuCtxDestroy(doomed));
    buffer_add(&survivor, 1, main_stream);
    buffer_retire(survivor);
}

static void only_the_last_detach_frees(void)
{
    job_needs_simulator("a wrong count would fault");
    CU(cuInit(0));
    CUcontext created = new_context(0), attached;
    job_adopt_context();
    struct buffer buffer = buffer_new(card + card / 4);
    CU(cuCtxAttach(&attached, 0));
    CHECK(attached == created);
    CU(cuCtxDetach(attached));
    CHECK(!is_freed(buffer.at));
    buffer_add(&buffer, 1, main_stream);
    buffer_check(buffer);
    CU(cuCtxDetach(created));
    CHECK(is_freed(buffer.at));
}

static void *retain_use_and_release(void *unused)
{
    for (unsigned round = 0; round < 1500; round++) {
        CUcontext context;
        CU(cuDevicePrimaryCtxRetain(&context, 0));
        CU(cuCtxSetCurrent(context));
        CU(cuMemFree(allocate(GRANULE)));
        CU(cuCtxSetCurrent(NULL));
        CU(cuDevicePrimaryCtxRelease(0));
        usleep(round * 37 % 100); /* so that many releases are the last */
    }
    return unused;
}

static void retain_races_the_last_release(void)
{
    job_needs_simulator("races the end of a context");
    CU(cuInit(0));
    pthread_t threads[3];
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, retain_use_and_release, NULL) == 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    AWAIT(events_count(EVENT_FREE) == events_count(EVENT_ALLOC), sleep_ms(5));
}

const struct test_case teardown_cases[] = {
    {.name = "teardown/registered-slabs-are-not-shared",
     .run = small_spills_outlive_another_context,
     {CAPPED_CARD, NO_HOST_HANDLES}},
    {.name = "teardown/only-the-last-detach-frees", .run = only_the_last_detach_frees},
    {.name = "teardown/retain-races-the-last-release", .run = retain_races_the_last_release},
    {0},
};
