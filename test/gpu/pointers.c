/* What each query says about each kind of memory. Addresses are shown relative to its base. */
#include "region.h"

#include <inttypes.h>
#include <string.h>

#define ODD_LARGE (3 * MIB + 100)
#define ODD_SMALL ((size_t)1000)
#define INTERIOR ((size_t)520)

#define NAMED(name) #name, CU_POINTER_ATTRIBUTE_##name

/* P2P_TOKENS comes last, since asking for it may set SYNC_MEMOPS. */
static const struct attribute {
    const char *name;
    CUpointer_attribute id;
    size_t width; /* the bytes that the driver writes, which cuda.h does not always tell */
} attributes[] = {
    {NAMED(CONTEXT), 8},
    {NAMED(MEMORY_TYPE), 4},
    {NAMED(DEVICE_POINTER), 8},
    {NAMED(HOST_POINTER), 8},
    {NAMED(SYNC_MEMOPS), 4},
    {NAMED(BUFFER_ID), 8},
    {NAMED(IS_MANAGED), 4},
    {NAMED(DEVICE_ORDINAL), 4},
    {NAMED(IS_LEGACY_CUDA_IPC_CAPABLE), 4},
    {NAMED(RANGE_START_ADDR), 8},
    {NAMED(RANGE_SIZE), 8},
    {NAMED(MAPPED), 4},
    {NAMED(ALLOWED_HANDLE_TYPES), 8},
    {NAMED(IS_GPU_DIRECT_RDMA_CAPABLE), 4},
    {NAMED(ACCESS_FLAGS), 4},
    {NAMED(MEMPOOL_HANDLE), 8},
    {NAMED(MAPPING_SIZE), 8},
    {NAMED(MAPPING_BASE_ADDR), 8},
    {NAMED(MEMORY_BLOCK_ID), 8},
    {NAMED(IS_HW_DECOMPRESS_CAPABLE), 4},
    {NAMED(P2P_TOKENS), 12},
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
                          struct attribute attribute, bool plural)
{
    CUpointer_attribute id = attribute.id;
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
    /* The plural call leaves the range of an unknown pointer untouched. */
    EXPECT_MSG(written == attribute.width || (plural && written == 0), "%s: %s has %zu bytes",
               subject->name, attribute.name, written);
    bool serial =
        id == CU_POINTER_ATTRIBUTE_BUFFER_ID || id == CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
    if (serial && over_zeros[0])
        finding_add(finding, "nonzero");
    else
        add_value(finding, subject, over_zeros[0]);
    finding_add(finding, "(%zu bytes)", written);
}

static void answer_attribute(const struct subject *subject, struct attribute attribute)
{
    struct finding one = {0}, many = {0};
    add_attribute(&one, subject, attribute, false);
    add_attribute(&many, subject, attribute, true);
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
                                                  CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 4});
}

static uint64_t attribute_of(CUdeviceptr p, CUpointer_attribute id)
{
    uint64_t value = 0;
    EXPECT_MSG(cuPointerGetAttribute(&value, id, p) == CUDA_SUCCESS, "attribute %d is refused", id);
    return value;
}

#define ATTRIBUTE_OF(p, name) attribute_of(p, CU_POINTER_ATTRIBUTE_##name)

/* What the library must say of its own pointers. */
static void check_native_answers(void)
{
    CUdeviceptr base = probe_allocate(ODD_LARGE), p = base + INTERIOR, start;
    size_t size;
    void *host = &size;
    EXPECT(ATTRIBUTE_OF(p, CONTEXT) == (uintptr_t)gpu.context);
    EXPECT(ATTRIBUTE_OF(p, MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE);
    EXPECT(ATTRIBUTE_OF(p, DEVICE_POINTER) == p);
    EXPECT(ATTRIBUTE_OF(p, DEVICE_ORDINAL) == (uint64_t)gpu.device);
    EXPECT(ATTRIBUTE_OF(p, RANGE_START_ADDR) == base);
    EXPECT(ATTRIBUTE_OF(p, RANGE_SIZE) == ODD_LARGE);
    EXPECT(ATTRIBUTE_OF(p, MAPPING_BASE_ADDR) == base);
    EXPECT(ATTRIBUTE_OF(p, MAPPING_SIZE) == 4 * MIB);
    EXPECT(ATTRIBUTE_OF(p, ACCESS_FLAGS) == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    EXPECT(ATTRIBUTE_OF(p, MAPPED) == 1);
    EXPECT(ATTRIBUTE_OF(p, IS_MANAGED) == 0);
    EXPECT(ATTRIBUTE_OF(p, SYNC_MEMOPS) == 0);
    EXPECT(ATTRIBUTE_OF(p, ALLOWED_HANDLE_TYPES) == 0);
    EXPECT(ATTRIBUTE_OF(p, MEMPOOL_HANDLE) == 0);
    EXPECT(ATTRIBUTE_OF(p, BUFFER_ID) != ATTRIBUTE_OF(probe_word, BUFFER_ID));

    CUpointer_attribute id = CU_POINTER_ATTRIBUTE_HOST_POINTER;
    EXPECT_CU(cuPointerGetAttribute(&host, id, p), CUDA_ERROR_INVALID_VALUE);
    EXPECT_CU(cuPointerGetAttributes(1, &id, (void *[]){&host}, p), CUDA_SUCCESS);
    EXPECT(host == NULL);

    CU(cuMemGetAddressRange(&start, &size, p));
    EXPECT(start == base && size == ODD_LARGE);
    EXPECT_CU(cuMemGetAddressRange(&start, &size, base + ODD_LARGE + 8), CUDA_ERROR_NOT_FOUND);
}

/* Why it cannot pass those queries on. */
static void check_chunk_answers(void)
{
    struct region mixed = region_create("dh");
    CUdeviceptr p = mixed.base + CHUNK + INTERIOR;
    EXPECT(ATTRIBUTE_OF(p, CONTEXT) == 0);
    EXPECT(ATTRIBUTE_OF(p, MEMORY_TYPE) == CU_MEMORYTYPE_HOST);
    EXPECT(ATTRIBUTE_OF(p, RANGE_START_ADDR) == mixed.base);
    EXPECT(ATTRIBUTE_OF(p, RANGE_SIZE) == 2 * CHUNK);
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_CU(cuMemRetainAllocationHandle(&handle, (void *)p), CUDA_SUCCESS);
    EXPECT(handle == mixed.handles[1]);
}

static void queries(void)
{
    static const char *const layouts[] = {"dd", "dh", "registered"};
    probe_open();
    check_native_answers();
    check_chunk_answers();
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
