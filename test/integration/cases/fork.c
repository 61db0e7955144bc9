/* A child of a process that has not started CUDA can use it fully. Any other child can exit. */
#include "cases.h"
#include "job.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static void open_and_run(void)
{
    job_open();
    run_small_job();
}

/* Asks what a framework asks before it forks its workers. */
static void before_cuda_starts(void)
{
    int number;
    void *function;
    CUdeviceptr at;
    CU(cuDriverGetVersion(&number));
    CU(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, NULL));
    CU_IS(cuMemAlloc(&at, 4 * GRANULE), CUDA_ERROR_NOT_INITIALIZED);
    CU_IS(cuMemGetInfo(&(size_t){0}, &(size_t){0}), CUDA_ERROR_NOT_INITIALIZED);
    CU_IS(cuDeviceGetCount(&number), CUDA_ERROR_NOT_INITIALIZED);
    CHECK_EQ(count_threads(), 1);
    CHECK_EQ(events_read().count, 0);
    child_finish(child_start(open_and_run));
    open_and_run();
    CHECK_EQ(events_count(EVENT_START), 2);
}

static void after_nvml_only(void)
{
    const char *name = "libnvidia-ml.so.1";
    if (job_is_simulated())
        name = test_sibling_path("../../tools/simulator/standins/libnvidia-ml.so.1");
    void *nvml = dlopen(name, RTLD_NOW);
    if (!nvml)
        test_skip("%s", dlerror());
    int (*start)(void) = need_symbol(nvml, "nvmlInit_v2");
    int (*count)(unsigned *) = need_symbol(nvml, "nvmlDeviceGetCount_v2");
    unsigned devices = 0;
    CHECK(start() == 0 && count(&devices) == 0 && devices > 0);
    child_finish(child_start(open_and_run));
    CHECK_EQ(events_count(EVENT_START), 1);
}

static struct overflow overflow;
static atomic_bool forks_done;

/* A real driver's own locks may be held at the fork, so only the simulator's is called. */
static void act_as_a_data_loader(void)
{
    CHECK_EQ(count_threads(), 1);
    need_symbol(open_library("libm.so.6", RTLD_LOCAL), "cos");
    if (!job_is_simulated())
        return;
    CUdeviceptr at;
    CHECK(cuMemAlloc(&at, card / 4) != CUDA_SUCCESS);
    CHECK(cuMemsetD8Async(overflow.spilled.at, 0, 8, main_stream) != CUDA_SUCCESS);
    CHECK(cuMemFree(overflow.spilled.at) != CUDA_SUCCESS);
    CHECK_EQ(count_threads(), 1);
}

static void *keep_the_library_busy(void *unused)
{
    CU(cuCtxSetCurrent(gpu.context));
    CUstream stream = new_stream();
    while (!forks_done) {
        buffer_add(&overflow.spilled, 1, stream);
        CU(cuMemFree(allocate(GRANULE)));
        free_bytes();
    }
    CU(cuStreamSynchronize(stream));
    return unused;
}

static void after_cuda_starts(void)
{
    pthread_t thread;
    job_open();
    overflow = overflow_new(card / 4);
    CUdeviceptr hot = overflow.spilled.at;
    CHECK(pthread_create(&thread, NULL, keep_the_library_busy, NULL) == 0);
    int forks = job_is_simulated() ? 30 : 4;
    AWAIT(forks-- <= 0 && events_latest(hot).spilled == 0,
          child_finish(child_start(act_as_a_data_loader)));
    forks_done = true;
    pthread_join(thread, NULL);
    overflow_retire(overflow);
    CHECK_EQ(events_count(EVENT_START), 1);
    CHECK_EQ(events_count(EVENT_SUMMARY), 0);
    CHECK_EQ(count_messages(""), 1);
}

const struct test_case fork_cases[] = {
    {.name = "fork/before-cuda-starts", .run = before_cuda_starts},
    {.name = "fork/after-nvml-only", .run = after_nvml_only},
    {.name = "fork/while-threads-allocate-and-chunks-move", .run = after_cuda_starts},
    {0},
};
