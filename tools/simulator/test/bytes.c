#include "support.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#define BYTES (2 * CHUNK)
#define PAGE ((size_t)64 << 10)

static uint64_t words[BYTES / 8], found[BYTES / 8];
static uint8_t *const expected = (uint8_t *)words;
static unsigned short seed[3] = {1, 2, 3};

static size_t below(size_t limit)
{
    return (size_t)nrand48(seed) % limit;
}

static void change_words(CUdeviceptr base, size_t at, size_t bytes)
{
    uint64_t value = below(3) * 0x9e3779b97f4a7c15;
    bool add = below(2);
    launch(add ? "add" : "fill", base + at, bytes, value, stream);
    for (size_t i = 0; i < bytes / 8; i++)
        words[at / 8 + i] = value + (add ? words[at / 8 + i] : i);
}

static void change_bytes(CUdeviceptr base, size_t at, size_t from, size_t bytes)
{
    size_t action = below(3);
    if (action == 0) {
        uint8_t value = below(2) ? 0 : (uint8_t)below(256);
        OK(cuMemsetD8Async(base + at, value, bytes, stream));
        memset(expected + at, value, bytes);
    } else if (action == 1) {
        for (size_t i = 0; i < bytes; i += 97)
            expected[at + i] = (uint8_t)below(256);
        OK(cuMemcpyHtoDAsync(base + at, expected + at, bytes, stream));
    } else if (at + bytes <= from || from + bytes <= at) {
        OK(cuMemcpyDtoDAsync(base + at, base + from, bytes, stream));
        memcpy(expected + at, expected + from, bytes);
    }
}

static void check_sum(CUdeviceptr base, size_t at, size_t bytes)
{
    uint64_t total = 0;
    for (size_t i = 0; i < bytes / 8; i++)
        total += words[at / 8 + i];
    cr_assert_eq(sum(base + at, bytes, 3), total);
}

Test(bytes, random_work_agrees_with_plain_memory)
{
    static const size_t grains[] = {1, 8, PAGE, PAGE};
    open_card();
    CUdeviceptr base = reserve(BYTES);
    back(base, CHUNK, CU_MEM_LOCATION_TYPE_DEVICE);
    back(base + CHUNK, CHUNK, CU_MEM_LOCATION_TYPE_HOST_NUMA);
    for (int step = 0; step < 4000; step++) {
        size_t grain = grains[below(4)];
        size_t bytes = (1 + below(4 * PAGE / grain)) * grain;
        size_t at = below((BYTES - bytes) / grain + 1) * grain;
        size_t other = below((BYTES - bytes) / grain + 1) * grain;
        if (grain > 1 && below(2))
            change_words(base, at, bytes);
        else
            change_bytes(base, at, other, bytes);
        if (grain > 1)
            check_sum(base, other, bytes);
    }
    OK(cuMemcpyDtoHAsync(found, base, BYTES, stream));
    cr_assert_arr_eq(found, words, BYTES);
}

Test(bytes, regular_data_costs_no_ram)
{
    const size_t bytes = 8 * GIB;
    const uint64_t count = bytes / 8;
    setenv("CUDASIM_HBM", "16 GiB", 1);
    open_card();
    CUdeviceptr device = allocate(bytes);
    CUdeviceptr host = backed(bytes, CU_MEM_LOCATION_TYPE_HOST);
    void *pinned;
    OK(cuMemHostAlloc(&pinned, 256 * MIB, 0));
    OK(cuMemcpyDtoHAsync(pinned, device, 256 * MIB, stream));
    launch("fill", device, bytes, 0, stream);
    OK(cuMemcpyDtoDAsync(host, device, bytes, stream));
    launch("add", host, bytes, 1, stream);
    cr_assert_eq(sum(host, bytes, 1), count * (count + 1) / 2);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    cr_assert_lt(usage.ru_maxrss, 64 << 10);
}

Test(bytes, a_hundred_thousand_allocations)
{
    enum {
        COUNT = 100000
    };
    static CUdeviceptr addresses[COUNT];
    setenv("CUDASIM_HBM", "200G", 1);
    open_card();
    for (size_t i = 0; i < COUNT; i++)
        addresses[i] = backed(CHUNK, CU_MEM_LOCATION_TYPE_DEVICE);
    for (size_t i = 0; i < COUNT; i += 1000)
        launch("add", addresses[i], CHUNK, i, stream);
    for (size_t i = 0; i < COUNT; i += 1000)
        cr_assert_eq(sum(addresses[i], CHUNK, 1), i * (CHUNK / 8));
}

Test(bytes, the_cpu_cannot_touch_a_host_chunk, .signal = SIGSEGV)
{
    open_card();
    *(volatile char *)backed(CHUNK, CU_MEM_LOCATION_TYPE_HOST) = 1;
}

Test(bytes, an_unknown_kernel_has_the_layout_of_its_ptx)
{
    static const size_t wanted[][2] = {{0, 1}, {16, 40}, {56, 8}, {64, 4}};
    open_card();
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadData(
        &library,
        "// .entry k()\n.visible .entry k(.param .u8 a, .param .align 16 .b8 b[40],"
        " .param .u64 .ptr .global .align 32 c, .param .f32 d) { ret; }",
        NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&kernel, library, "k"));
    size_t place[2];
    for (size_t i = 0; i < 4; i++) {
        OK(cuKernelGetParamInfo(kernel, i, &place[0], &place[1]));
        cr_assert_arr_eq(place, wanted[i], sizeof place);
    }
    GIVES(cuKernelGetParamInfo(kernel, 4, &place[0], &place[1]), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuLibraryGetKernel(&kernel, library, "absent"), CUDA_ERROR_NOT_FOUND);
}
