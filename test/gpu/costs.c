/* What driver calls cost the calling thread: medians, in wall-clock microseconds. */
#include "region.h"

#include <stdlib.h>

enum {
    MAX_SAMPLES = 201,
    MAPPING_SAMPLES = 5,
    MANY_STREAMS = 64
};

struct samples {
    double seconds[MAX_SAMPLES];
    size_t count;
};

#define TIME(samples, statement)                                                                   \
    do {                                                                                           \
        double start = test_wall_seconds();                                                        \
        statement;                                                                                 \
        (samples).seconds[(samples).count++] = test_wall_seconds() - start;                        \
    } while (0)

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void report(const char *key, struct samples *samples)
{
    qsort(samples->seconds, samples->count, sizeof(double), compare);
    test_figure(key, samples->seconds[samples->count / 2] * 1e6);
}

static void time_mapping(char kind, size_t bytes)
{
    static const char *const names[] = {"create", "map", "set access", "unmap", "remap", "release"};
    struct samples steps[TEST_COUNT(names)] = {0};
    CUmemGenericAllocationHandle handles[MAPPING_SAMPLES];
    CUdeviceptr base = region_reserve(MAPPING_SAMPLES * bytes);
    for (size_t i = 0; i < MAPPING_SAMPLES; i++) {
        TIME(steps[0], handles[i] = chunk_create(bytes, kind));
        TIME(steps[1], CU(cuMemMap(base + i * bytes, bytes, 0, handles[i], 0)));
        TIME(steps[2], CU(chunk_grant(base + i * bytes, bytes)));
    }
    EXPECT(probe_works(base, 2 * MIB));
    for (size_t i = 0; i < MAPPING_SAMPLES; i++) {
        TIME(steps[3], CU(cuMemUnmap(base + i * bytes, bytes)));
        TIME(steps[4], chunk_map(base + i * bytes, bytes, handles[i]));
        CU(cuMemUnmap(base + i * bytes, bytes));
        TIME(steps[5], CU(cuMemRelease(handles[i])));
    }
    CU(cuMemAddressFree(base, MAPPING_SAMPLES * bytes));
    for (size_t i = 0; i < TEST_COUNT(names); i++)
        report(probe_key("%c, %zu MiB: %s", kind, bytes / MIB, names[i]), &steps[i]);
}

static void time_native(size_t bytes)
{
    struct samples allocations = {0}, frees = {0};
    CUdeviceptr buffers[MAPPING_SAMPLES];
    for (size_t i = 0; i < MAPPING_SAMPLES; i++)
        TIME(allocations, buffers[i] = probe_allocate(bytes));
    for (size_t i = 0; i < MAPPING_SAMPLES; i++)
        TIME(frees, CU(cuMemFree(buffers[i])));
    report(probe_key("cuMemAlloc, %zu KiB", bytes / KIB), &allocations);
    report(probe_key("cuMemFree, %zu KiB", bytes / KIB), &frees);
}

static void time_registration(size_t bytes)
{
    struct samples registration = {0}, release = {0};
    void *host = probe_pageable(bytes);
    TIME(registration, region_register(host, bytes));
    TIME(release, CU(cuMemHostUnregister(host)));
    report(probe_key("cuMemHostRegister, %zu untouched MiB", bytes / MIB), &registration);
    report(probe_key("cuMemHostUnregister, %zu MiB", bytes / MIB), &release);
}

static CUevent event;

static void launch(void)
{
    gpu_add(probe_word, 1, 1, probe_stream);
}

static void launch_and_wait(void)
{
    launch();
    CU(cuStreamSynchronize(probe_stream));
}

static void record(void)
{
    CU(cuEventRecord(event, probe_stream));
}

static void query(void)
{
    cuEventQuery(event);
}

static void record_context(void)
{
    CU(cuCtxRecordEvent(gpu.context, event));
}

static void launch_and_drain(void)
{
    launch();
    record_context();
    while (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
        continue;
}

static void get_information(void)
{
    size_t free_bytes, total;
    CU(cuMemGetInfo(&free_bytes, &total));
}

static void reserve_and_free(void)
{
    CU(cuMemAddressFree(region_reserve(64 * MIB), 64 * MIB));
}

static void time_call(const char *name, void (*call)(void))
{
    struct samples samples = {0};
    while (samples.count < MAX_SAMPLES)
        TIME(samples, call());
    CU(cuCtxSynchronize());
    report(name, &samples);
}

static void time_small_calls(void)
{
    event = probe_new_event();
    time_call("launch", launch);
    time_call("launch and cuStreamSynchronize", launch_and_wait);
    time_call("cuEventRecord", record);
    time_call("cuEventQuery", query);
    time_call("cuMemGetInfo", get_information);
    time_call("cuMemAddressReserve and Free", reserve_and_free);
    time_call("cuCtxRecordEvent", record_context);
    time_call("launch and drain", launch_and_drain);
    for (int i = 0; i < MANY_STREAMS; i++)
        gpu_add(probe_allocate(8), 1, 1, probe_new_stream());
    time_call("cuCtxRecordEvent, 64 more streams", record_context);
    time_call("launch and drain, 64 more streams", launch_and_drain);
}

static void costs(void)
{
    static const size_t sizes[] = {2 * MIB, 8 * MIB, 32 * MIB, 64 * MIB, 128 * MIB};
    probe_open();
    test_answer("unit", "microseconds of wall time");
    time_small_calls();
    time_native(4 * KIB);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        time_native(sizes[i]);
        time_mapping('d', sizes[i]);
        time_mapping('h', sizes[i]);
    }
    time_registration(64 * MIB);
}

const struct test_case cost_cases[] = {
    {"figures/call-costs", costs, .alone = true},
    {0},
};
