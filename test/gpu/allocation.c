/* The edges of cuMemAlloc, cuMemAllocPitch and the frees, which a replacement has to reproduce. */
#include "region.h"

#include <sys/param.h>

#define UNTOUCHED ((CUdeviceptr)1)

static const char *state_of(CUdeviceptr p)
{
    if (p == UNTOUCHED)
        return "untouched";
    return p ? "set" : "zero";
}

static void try_sizes(void)
{
    static const size_t sizes[] = {
        0,       (size_t)1 << 40, (size_t)1 << 48, (size_t)1 << 62, (size_t)1 << 63, SIZE_MAX - MIB,
        SIZE_MAX};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        CUdeviceptr p = UNTOUCHED;
        CUresult result = cuMemAlloc(&p, sizes[i]);
        test_answer(probe_key("cuMemAlloc of %#zx", sizes[i]), "%d, pointer %s", result,
                    state_of(p));
        EXPECT_MSG(result == (sizes[i] ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE),
                   "%#zx bytes gave %d", sizes[i], result);
        if (sizes[i] > 0)
            probe_code(probe_key("cuMemAddressReserve of %#zx", sizes[i]),
                       result = cuMemAddressReserve(&p, sizes[i], 0, 0, 0));
        if (sizes[i] > 0 && result == CUDA_SUCCESS)
            CU(cuMemAddressFree(p, sizes[i]));
    }
    EXPECT(probe_works(probe_allocate(CHUNK), CHUNK));
}

static size_t pitch_of(size_t width)
{
    int unit;
    CU(cuDeviceGetAttribute(&unit, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, gpu.device));
    return roundup(width, (size_t)unit);
}

static void try_pitch(size_t width, size_t height, unsigned element, CUresult wanted)
{
    CUdeviceptr p = UNTOUCHED;
    size_t pitch = 0, size = 0;
    CUresult result = cuMemAllocPitch(&p, &pitch, width, height, element);
    if (result == CUDA_SUCCESS && p) {
        CU(cuMemGetAddressRange(NULL, &size, p));
        EXPECT(pitch == pitch_of(width));
        EXPECT(size == pitch * height);
        CU(cuMemFree(p));
    }
    const char *key = probe_key("cuMemAllocPitch of %zu x %zu, element %u", width, height, element);
    test_answer(key, "%d, pointer %s, pitch %zu, size %zu", result, state_of(p), pitch, size);
    EXPECT_MSG(result == wanted, "%s gave %d, not %d", key, result, wanted);
}

static void try_pitches(void)
{
    static const size_t widths[] = {1, 512, 513, 1025, 4097, 3 * MIB + 1};
    static const unsigned bad_elements[] = {0, 1, 2, 3, 12, 32};
    for (size_t i = 0; i < TEST_COUNT(widths); i++)
        try_pitch(widths[i], 3, 4, CUDA_SUCCESS);
    try_pitch(100, 3, 8, CUDA_SUCCESS);
    try_pitch(100, 3, 16, CUDA_SUCCESS);
    for (size_t i = 0; i < TEST_COUNT(bad_elements); i++)
        try_pitch(100, 3, bad_elements[i], CUDA_ERROR_INVALID_VALUE);
    try_pitch(0, 3, 4, CUDA_ERROR_INVALID_VALUE);
    try_pitch(100, 0, 4, CUDA_ERROR_INVALID_VALUE);
    try_pitch(MIB, 4 * MIB, 4, CUDA_ERROR_OUT_OF_MEMORY);
    try_pitch((size_t)1 << 32, (size_t)1 << 32, 4, CUDA_ERROR_INVALID_VALUE);
    try_pitch(SIZE_MAX, 3, 4, CUDA_ERROR_INVALID_VALUE);
}

static void try_frees(void)
{
    size_t size;
    CU(probe_code("cuMemFree of 0", cuMemFree(0)));
    probe_code("cuMemFreeAsync of 0", cuMemFreeAsync(0, probe_stream));
    CUdeviceptr p = probe_allocate(CHUNK);
    CU(cuMemFree(p));
    EXPECT(probe_code("cuMemFree twice", cuMemFree(p)) == CUDA_ERROR_INVALID_VALUE);

    p = probe_allocate(CHUNK);
    CU(probe_code("cuMemFreeAsync of cuMemAlloc memory", cuMemFreeAsync(p, probe_stream)));
    probe_code("cuMemGetAddressRange at once", cuMemGetAddressRange(NULL, &size, p));
    CU(cuStreamSynchronize(probe_stream));
    probe_code("cuMemGetAddressRange after a wait", cuMemGetAddressRange(NULL, &size, p));

    CUgraph graph;
    p = probe_allocate(CHUNK);
    CU(cuStreamBeginCapture(probe_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    probe_code("cuMemFreeAsync of cuMemAlloc memory in a capture", cuMemFreeAsync(p, probe_stream));
    probe_code("ending that capture", cuStreamEndCapture(probe_stream, &graph));
}

static void edges(void)
{
    CUdeviceptr p;
    probe_open();
    try_pitches();
    try_frees();
    try_sizes();
    CU(cuCtxSetCurrent(NULL));
    EXPECT_CU(cuMemAlloc(&p, CHUNK), CUDA_ERROR_INVALID_CONTEXT);
    CU(cuCtxSetCurrent(gpu.context));
    probe_code("cuMemAlloc with no output", cuMemAlloc(NULL, CHUNK));
}

const struct test_case allocation_cases[] = {
    {"allocation/edges", .run = edges},
    {0},
};
