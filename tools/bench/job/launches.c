/* The CPU time of a launch over the null driver, with arguments that point all over the heap. */
#include "job.h"
#include "null/kernels.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_THREADS = 64,
    PACED_BURST = 64, /* launches between two readings of the clock */
    FLAT_OUT_BURST = 4096,
    INTERIOR_OFFSET = 4096 /* a tensor seldom begins where its allocation does */
};

/* One pointer into each allocation, shuffled so that a lookup gets no help from the one before. */
static CUdeviceptr *pointers;
static size_t pointer_count;

struct launcher {
    _Alignas(128) const struct null_kernel *kernel; /* no two threads share a cache line */
    CUfunction function;
    double interval; /* between launches, on average; 0 for flat out */
    double end;
    size_t next;
    uint64_t launches;
    double cpu_seconds;
};

static double cpu_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void launches_hold(const uint64_t *arguments)
{
    CHECK(!pointers && arguments[0] >= NULL_KERNEL_MAX_WORDS);
    pointer_count = arguments[0];
    pointers = calloc(pointer_count, sizeof *pointers);
    CHECK(pointers);
    unsigned short seed[3] = {1, 2, 3};
    double start = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < pointer_count; i++) {
        CUdeviceptr address;
        CU(cuMemAlloc(&address, 2 * MIB));
        size_t place = (size_t)nrand48(seed) % (i + 1);
        pointers[i] = pointers[place];
        pointers[place] = address + INTERIOR_OFFSET;
    }
    printf("\"seconds\": %g",
           (cpu_seconds(CLOCK_THREAD_CPUTIME_ID) - start) / (double)pointer_count);
}

static void launch_burst(struct launcher *launcher, void **parameters, int launches)
{
    size_t count = launcher->kernel->pointers;
    for (int i = 0; i < launches; i++) {
        if (launcher->next + count > pointer_count)
            launcher->next = 0;
        memcpy(parameters[0], &pointers[launcher->next], count * sizeof *pointers);
        launcher->next += count;
        CU(cuLaunchKernel(launcher->function, 1, 1, 1, GPU_BLOCK_THREADS, 1, 1, 0, job_stream,
                          parameters, NULL));
    }
    launcher->launches += (uint64_t)launches;
}

static void *launch_until_end(void *argument)
{
    struct launcher *launcher = argument;
    uint64_t block[NULL_KERNEL_MAX_WORDS];
    void *parameters[NULL_KERNEL_MAX_WORDS];
    for (size_t i = 0; i < NULL_KERNEL_MAX_WORDS; i++) {
        block[i] = i; /* sizes and strides, wherever no pointer goes */
        parameters[i] = &block[i];
    }
    CU(cuCtxSetCurrent(gpu.context));
    double begun = test_wall_seconds();
    for (double now = begun; now < launcher->end;) {
        double start = cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
        launch_burst(launcher, parameters, launcher->interval > 0 ? PACED_BURST : FLAT_OUT_BURST);
        launcher->cpu_seconds += cpu_seconds(CLOCK_THREAD_CPUTIME_ID) - start;
        double due = begun + launcher->interval * (double)launcher->launches;
        now = test_wall_seconds();
        if (due > now)
            usleep((useconds_t)((due - now) * 1e6));
    }
    return NULL;
}

static const struct null_kernel *find_kernel(size_t bytes)
{
    for (size_t i = 0; i < TEST_COUNT(null_kernels); i++)
        if (null_kernels[i].parameters * null_kernels[i].parameter_bytes == bytes)
            return &null_kernels[i];
    FAIL("no kernel takes %zu bytes of parameters", bytes);
}

void launches_time(const uint64_t *arguments)
{
    size_t threads = arguments[1];
    CHECK(pointers && threads > 0 && threads <= MAX_THREADS);
    struct launcher launchers[MAX_THREADS];
    pthread_t ids[MAX_THREADS];
    struct launcher model = {.kernel = find_kernel(arguments[0])};
    CU(cuModuleGetFunction(&model.function, gpu.module, model.kernel->name));
    double start = test_wall_seconds();
    double process_start = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
    model.end = start + (double)arguments[2] * 1e-3;
    model.interval = arguments[3] ? (double)threads / (double)arguments[3] : 0;
    for (size_t i = 0; i < threads; i++) {
        launchers[i] = model;
        launchers[i].next = pointer_count / threads * i;
        CHECK(pthread_create(&ids[i], NULL, launch_until_end, &launchers[i]) == 0);
    }
    double launching = 0;
    uint64_t launches = 0;
    for (size_t i = 0; i < threads; i++) {
        CHECK(pthread_join(ids[i], NULL) == 0);
        launching += launchers[i].cpu_seconds;
        launches += launchers[i].launches;
    }
    double others = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - process_start - launching;
    printf("\"seconds\": %g, \"other_cores\": %g", launching / (double)launches,
           others / (test_wall_seconds() - start));
}
