/* What each query says about each kind of memory. Addresses are shown relative to its base. */
#include "region.h"

#include <inttypes.h>
#include <string.h>

#define ODD_LARGE (3 * MIB + 100)
#define ODD_SMALL ((size_t)1000)
#define INTERIOR ((size_t)520)

#define ATTRIBUTE(name)                                                                            \
    {                                                                                              \
#name, CU_POINTER_ATTRIBUTE_##name                                                         \
    }

/* P2P_TOKENS comes last, since asking for it may set SYNC_MEMOPS. */
static const struct attribute {
    const char *name;
    CUpointer_attribute id;
} attributes[] = {
    ATTRIBUTE(CONTEXT),
    ATTRIBUTE(MEMORY_TYPE),
    ATTRIBUTE(DEVICE_POINTER),
    ATTRIBUTE(HOST_POINTER),
    ATTRIBUTE(SYNC_MEMOPS),
    ATTRIBUTE(BUFFER_ID),
    ATTRIBUTE(IS_MANAGED),
    ATTRIBUTE(DEVICE_ORDINAL),
    ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE),
    ATTRIBUTE(RANGE_START_ADDR),
    ATTRIBUTE(RANGE_SIZE),
    ATTRIBUTE(MAPPED),
    ATTRIBUTE(ALLOWED_HANDLE_TYPES),
    ATTRIBUTE(IS_GPU_DIRECT_RDMA_CAPABLE),
    ATTRIBUTE(ACCESS_FLAGS),
    ATTRIBUTE(MEMPOOL_HANDLE),
    ATTRIBUTE(MAPPING_SIZE),
    ATTRIBUTE(MAPPING_BASE_ADDR),
    ATTRIBUTE(MEMORY_BLOCK_ID),
    ATTRIBUTE(IS_HW_DECOMPRESS_CAPABLE),
    ATTRIBUTE(P2P_TOKENS),
};

struct subject {
    const char *name;
    CUdeviceptr base;
    size_t offset;
};

static void add_value(struct finding *finding, const struct subject *subject, uint64_t value)
{
    int64_t offset = (int64_t)(value - subject->base);
    if (value == (uintptr_t)gpu.context)
        finding_add(finding, "context");
    else if (offset > -(int64_t)GIB && offset < (int64_t)GIB)
        finding_add(finding, "base%+" PRId64, offset);
    else
        finding_add(finding, "%" PRIu64, value);
}

static CUresult query(const struct subject *subject, CUpointer_attribute id, bool plural,
                      uint64_t answer[2])
{
    CUdeviceptr p = subject->base + subject->offset;
    return plural ? cuPointerGetAttributes(1, &id, (void *[]){answer}, p)
                  : cuPointerGetAttribute(answer, id, p);
}

/* Asks twice over different backgrounds, which shows how many bytes the driver writes. */
static void add_attribute(struct finding *finding, const struct subject *subject,
                          CUpointer_attribute id, bool plural)
{
    uint64_t over_zeros[2] = {0, 0};
    uint64_t over_ones[2] = {UINT64_MAX, UINT64_MAX};
    CUresult result = query(subject, id, plural, over_zeros);
    if (result != CUDA_SUCCESS) {
        finding_add(finding, "error-%d", result);
        return;
    }
    CU(query(subject, id, plural, over_ones));
    size_t written = sizeof over_zeros;
    while (written && memcmp(over_zeros, over_ones, written) != 0)
        written--;
    add_value(finding, subject, over_zeros[0]);
    finding_add(finding, "(%zu bytes)", written);
}

static void answer_attribute(const struct subject *subject, struct attribute attribute)
{
    struct finding one = {0}, many = {0};
    add_attribute(&one, subject, attribute.id, false);
    add_attribute(&many, subject, attribute.id, true);
    if (strcmp(one.text, many.text) != 0)
        finding_add(&one, "plural: %s", many.text);
    test_answer(probe_key("%s: %s", subject->name, attribute.name), "%s", one.text);
}

static void answer_value(const struct subject *subject, const char *call, CUresult result,
                         uint64_t value)
{
    struct finding finding = {0};
    if (result == CUDA_SUCCESS)
        add_value(&finding, subject, value);
    else
        finding_add(&finding, "error-%d", result);
    test_answer(probe_key("%s: %s", subject->name, call), "%s", finding.text);
}

static void answer_calls(const struct subject *subject)
{
    CUdeviceptr p = subject->base + subject->offset, address = 0;
    size_t size = 0;
    unsigned flags = 0;
    CUresult result = cuMemGetAddressRange(&address, &size, p);
    answer_value(subject, "cuMemGetAddressRange base", result, address);
    answer_value(subject, "cuMemGetAddressRange size", result, size);
    result = cuMemHostGetFlags(&flags, (void *)p);
    answer_value(subject, "cuMemHostGetFlags", result, flags);
    result = cuMemHostGetDevicePointer(&address, (void *)p, 0);
    answer_value(subject, "cuMemHostGetDevicePointer", result, address);

    CUmemGenericAllocationHandle handle;
    if (probe_code(probe_key("%s: cuMemRetainAllocationHandle", subject->name),
                   cuMemRetainAllocationHandle(&handle, (void *)p)) == CUDA_SUCCESS)
        CU(cuMemRelease(handle));
    CUipcMemHandle exported;
    probe_code(probe_key("%s: cuIpcGetMemHandle", subject->name), cuIpcGetMemHandle(&exported, p));
}

static void describe(const char *name, CUdeviceptr base, size_t offset)
{
    struct subject subject = {name, base, offset};
    for (size_t i = 0; i < TEST_COUNT(attributes); i++)
        answer_attribute(&subject, attributes[i]);
    answer_calls(&subject);
    probe_code(
        probe_key("%s: setting SYNC_MEMOPS", name),
        cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, base + offset));
    answer_attribute(&subject, (struct attribute){"SYNC_MEMOPS after setting",
                                                  CU_POINTER_ATTRIBUTE_SYNC_MEMOPS});
}

static uint64_t attribute_of(CUdeviceptr p, CUpointer_attribute id)
{
    uint64_t value = 0;
    EXPECT_CU(cuPointerGetAttribute(&value, id, p), CUDA_SUCCESS);
    return value;
}

static void check_documented_answers(void)
{
    CUdeviceptr native = probe_allocate(ODD_LARGE);
    CUdeviceptr p = native + INTERIOR;
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_CONTEXT) == (uintptr_t)gpu.context);
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE);
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_DEVICE_POINTER) == p);
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) == native);
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_IS_MANAGED) == 0);

    struct region mixed = region_create("dh");
    p = mixed.base + CHUNK + INTERIOR;
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) == mixed.base);
    EXPECT(attribute_of(p, CU_POINTER_ATTRIBUTE_RANGE_SIZE) == 2 * CHUNK);
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_CU(cuMemRetainAllocationHandle(&handle, (void *)p), CUDA_SUCCESS);
    EXPECT(handle == mixed.handles[1]);
}

static void queries(void)
{
    static const char *const layouts[] = {"dd", "dh", "dc", "registered"};
    probe_open();
    check_documented_answers();
    describe("large native", probe_allocate(ODD_LARGE), INTERIOR);
    describe("past a large native's end", probe_allocate(ODD_LARGE), ODD_LARGE + 8);
    describe("small native", probe_allocate(ODD_SMALL), INTERIOR);
    describe("past a small native's end", probe_allocate(ODD_SMALL), ODD_SMALL + 8);
    for (size_t i = 0; i < TEST_COUNT(layouts); i++) {
        struct region region = region_create(layouts[i]);
        describe(layouts[i], region.base, (region.chunks - 1) * CHUNK + INTERIOR);
    }
    describe("pageable", (CUdeviceptr)probe_pageable(CHUNK), INTERIOR);
    describe("reserved", region_reserve(CHUNK), INTERIOR);

    EXPECT(probe_code("native: cuMemFree of an interior pointer",
                      cuMemFree(probe_allocate(CHUNK) + INTERIOR)) != CUDA_SUCCESS);
    for (size_t i = 0; i < TEST_COUNT(layouts); i++) {
        struct region region = region_create(layouts[i]);
        CUresult result = cuMemFree(region.base + region.chunks * CHUNK - INTERIOR);
        probe_code(probe_key("%s: cuMemFree of an interior pointer", layouts[i]), result);
    }
}

const struct test_case pointer_cases[] = {
    {"pointer/queries", .run = queries},
    {0},
};
