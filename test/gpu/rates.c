/* How fast kernels and copies move bytes, in GB/s of event time. */
#include "region.h"

#include <string.h>

#define BYTES (256 * MIB)
#define PIECE (64 * MIB)
#define LARGE (8 * GIB)
#define PINNING_SECONDS 6.0

static CUdeviceptr backed_range(size_t bytes, size_t piece, char kind)
{
    CUdeviceptr base = region_reserve(bytes);
    for (size_t offset = 0; offset < bytes; offset += piece)
        chunk_back(base + offset, piece, kind);
    return base;
}

static void report(const char *key, size_t bytes, double seconds)
{
    test_figure(key, (double)bytes / seconds * 1e-9);
}

static void time_read(const char *name, CUdeviceptr p, size_t bytes, unsigned passes)
{
    struct gpu_timer timer = gpu_timer_start(probe_stream);
    gpu_sum(p, bytes / 8, passes, probe_word, probe_stream);
    double seconds = gpu_timer_stop(timer);
    report(probe_key("%s: read %zu MiB %u times", name, bytes / MIB, passes), bytes * passes,
           seconds);
}

static void time_kernels(const char *name, CUdeviceptr p, size_t bytes, unsigned passes)
{
    EXPECT(probe_works(p, bytes));
    time_read(name, p, bytes, passes);
    struct gpu_timer timer = gpu_timer_start(probe_stream);
    gpu_fill(p, bytes / 8, 1, probe_stream);
    report(probe_key("%s: write %zu MiB", name, bytes / MIB), bytes, gpu_timer_stop(timer));
    timer = gpu_timer_start(probe_stream);
    gpu_add(p, bytes / 8, 1, probe_stream);
    report(probe_key("%s: update %zu MiB", name, bytes / MIB), bytes, gpu_timer_stop(timer));
}

static void copy_pieces(CUdeviceptr target, CUdeviceptr source, size_t piece, CUstream stream)
{
    for (size_t offset = 0; offset < BYTES; offset += piece)
        CU(cuMemcpyAsync(target + offset, source + offset, piece, stream));
}

static void time_copy(const char *name, CUdeviceptr target, CUdeviceptr source, size_t piece)
{
    struct gpu_timer timer = gpu_timer_start(probe_stream);
    copy_pieces(target, source, piece, probe_stream);
    report(probe_key("copy %s, by %zu MiB", name, piece / MIB), BYTES, gpu_timer_stop(timer));
}

static void time_duplex(CUdeviceptr device, CUdeviceptr host)
{
    CUdeviceptr second_host = backed_range(BYTES, PIECE, 'h');
    CUdeviceptr second_device = backed_range(BYTES, PIECE, 'd');
    CUstream other = probe_new_stream();
    CUevent done = probe_new_event();
    struct gpu_timer timer = gpu_timer_start(probe_stream);
    CU(cuStreamWaitEvent(other, timer.start, 0));
    copy_pieces(device, host, PIECE, probe_stream);
    copy_pieces(second_host, second_device, PIECE, other);
    CU(cuEventRecord(done, other));
    CU(cuStreamWaitEvent(probe_stream, done, 0));
    report("copy both ways at once, in total", 2 * BYTES, gpu_timer_stop(timer));
}

static void time_memset(const char *name, CUdeviceptr p)
{
    struct gpu_timer timer = gpu_timer_start(probe_stream);
    EXPECT_CU(cuMemsetD8Async(p, 1, PIECE, probe_stream), CUDA_SUCCESS);
    report(probe_key("%s: memset", name), PIECE, gpu_timer_stop(timer));
}

static void time_copies(CUdeviceptr native, CUdeviceptr device, CUdeviceptr host,
                        CUdeviceptr registered)
{
    CUdeviceptr pageable = (CUdeviceptr)memset(probe_pageable(BYTES), 1, BYTES);
    time_copy("native to d", device, native, PIECE);
    time_copy("registered to d", device, registered, PIECE);
    time_copy("d to registered", registered, device, PIECE);
    time_copy("pageable to d", device, pageable, PIECE);
    time_copy("d to pageable", pageable, device, PIECE);
    time_memset("d", device);
    time_copy("h to d", device, host, PIECE);
    time_copy("d to h", host, device, PIECE);
    time_copy("h to d", device, host, 2 * MIB);
    time_copy("d to h", host, device, 2 * MIB);
    time_duplex(device, host);
    time_memset("h", host);
    time_copy("registered to h", host, registered, PIECE);
    time_copy("h to registered", registered, host, PIECE);
    time_copy("pageable to h", host, pageable, PIECE);
    time_copy("h to pageable", pageable, host, PIECE);
}

/* Large enough to outrun L2 and the translation caches. */
static void time_large_range(void)
{
    time_kernels("large native", probe_allocate(LARGE / 4), LARGE / 4, 10);
    CUdeviceptr base = region_reserve(LARGE);
    size_t bytes = 0;
    double start = test_wall_seconds();
    for (; bytes < LARGE && test_wall_seconds() - start < PINNING_SECONDS; bytes += PIECE)
        chunk_back(base + bytes, PIECE, 'h');
    test_figure("wall seconds to pin and map a GiB",
                (test_wall_seconds() - start) * GIB / (double)bytes);
    time_kernels("large h", base, bytes, 1);
}

static void rates(void)
{
    probe_open();
    test_answer("unit", "GB/s");
    CUdeviceptr native = probe_allocate(BYTES);
    CUdeviceptr device = backed_range(BYTES, PIECE, 'd');
    CUdeviceptr host = backed_range(BYTES, PIECE, 'h');
    CUdeviceptr registered = region_register(probe_pageable(BYTES), BYTES);
    gpu_sum(native, BYTES / 8, 500, probe_word, probe_stream); /* lets the clocks rise */
    time_kernels("native", native, BYTES, 100);
    time_kernels("d", device, BYTES, 100);
    time_kernels("h", host, BYTES, 2);
    time_kernels("registered", registered, BYTES, 2);
    time_read("d", device, 8 * MIB, 1000);
    time_read("h", host, 8 * MIB, 64);
    time_read("h", host, MIB, 256);
    time_read("registered", registered, 8 * MIB, 64);
    if (!gpu_is_simulated())
        time_large_range();
    time_copies(native, device, host, registered);
}

const struct test_case rate_cases[] = {
    {"figures/rates", rates, .alone = true},
    {0},
};
