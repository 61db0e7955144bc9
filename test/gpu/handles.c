/* Which handles the driver creates, and who is charged for them. */
#include "region.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHARGED (256 * MIB)
#define CHARGED_MIB ((double)CHARGED / MIB)

enum {
    MAX_NODES = 16
};

static CUmemAllocationProp requests[6 + 2 * MAX_NODES];
static size_t request_count;

static void request(CUmemLocationType type, int id, bool rdma)
{
    for (int shareable = 0; shareable < 2; shareable++)
        requests[request_count++] = (CUmemAllocationProp){
            .type = CU_MEM_ALLOCATION_TYPE_PINNED,
            .requestedHandleTypes = shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
            .location = {type, id},
            .allocFlags.gpuDirectRDMACapable = rdma,
        };
}

#define ANSWER_ATTRIBUTE(name) answer_attribute(#name, CU_DEVICE_ATTRIBUTE_##name)

static void answer_attribute(const char *name, CUdevice_attribute attribute)
{
    int value;
    if (cuDeviceGetAttribute(&value, attribute, gpu.device) == CUDA_SUCCESS)
        test_answer(name, "%d", value);
    else
        test_answer(name, "unknown");
}

static void describe_device(void)
{
    int version;
    CU(cuDriverGetVersion(&version));
    test_answer("driver version", "%d", version);
    ANSWER_ATTRIBUTE(HOST_NUMA_ID);
    ANSWER_ATTRIBUTE(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    ANSWER_ATTRIBUTE(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    ANSWER_ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    ANSWER_ATTRIBUTE(HANDLE_TYPE_FABRIC_SUPPORTED);
    ANSWER_ATTRIBUTE(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    ANSWER_ATTRIBUTE(HOST_NATIVE_ATOMIC_SUPPORTED);
    ANSWER_ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    ANSWER_ATTRIBUTE(PAGEABLE_MEMORY_ACCESS);
    ANSWER_ATTRIBUTE(ASYNC_ENGINE_COUNT);
    ANSWER_ATTRIBUTE(L2_CACHE_SIZE);
    ANSWER_ATTRIBUTE(TEXTURE_ALIGNMENT);
    ANSWER_ATTRIBUTE(TEXTURE_PITCH_ALIGNMENT);
}

static void use_handle(const CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle,
                       struct finding *finding)
{
    CUdeviceptr base = region_reserve(CHUNK);
    CU(cuMemMap(base, CHUNK, 0, handle, 0));
    CUresult granted = chunk_grant(base, CHUNK);
    finding_add(finding, "gpu-access=%d", granted);
    EXPECT(granted != CUDA_SUCCESS || probe_works(base, CHUNK));
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
        CUmemAccessDesc cpu = {properties->location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
        finding_add(finding, "cpu-access=%d", cuMemSetAccess(base, CHUNK, &cpu, 1));
    }
    int descriptor;
    finding_add(finding, "export=%d",
                cuMemExportToShareableHandle(&descriptor, handle,
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

static void probe_request(size_t index, struct finding *findings)
{
    const CUmemAllocationProp *properties = &requests[index];
    size_t minimum = 0, recommended = 0;
    CUmemGenericAllocationHandle handle;
    if (index == 0)
        describe_device();
    cuMemGetAllocationGranularity(&minimum, properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    cuMemGetAllocationGranularity(&recommended, properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    finding_add(&findings[index], "granularity=%zu recommended=%zu", minimum, recommended);
    CUresult created = cuMemCreate(&handle, CHUNK, properties, 0);
    finding_add(&findings[index], "create=%d", created);
    EXPECT(index != 0 || created == CUDA_SUCCESS);
    if (created == CUDA_SUCCESS)
        use_handle(properties, handle, &findings[index]);
}

static void report_request(size_t index, const struct finding *findings)
{
    static const char *const types[] = {"", "DEVICE", "HOST", "HOST_NUMA"};
    const CUmemAllocationProp *properties = &requests[index];
    test_answer(probe_key("%s %d%s%s", types[properties->location.type], properties->location.id,
                          properties->requestedHandleTypes ? ", fd" : "",
                          properties->allocFlags.gpuDirectRDMACapable ? ", RDMA" : ""),
                "%s", findings[index].text);
}

static void survey_kinds(void)
{
    request(CU_MEM_LOCATION_TYPE_DEVICE, 0, false);
    request(CU_MEM_LOCATION_TYPE_DEVICE, 0, true);
    request(CU_MEM_LOCATION_TYPE_HOST, 0, false);
    for (int node = 0; node < MAX_NODES; node++)
        if (node == 0 || access(probe_key("/sys/devices/system/node/node%d", node), F_OK) == 0)
            request(CU_MEM_LOCATION_TYPE_HOST_NUMA, node, false);
    survey_run(&(struct survey){request_count, NULL, probe_request, report_request});
}

/* The number that follows `label` in a file, or NaN. */
static double read_number(const char *path, const char *label)
{
    char *text = test_read_file(path);
    const char *at = text ? strstr(text, label) : NULL;
    double number = at ? strtod(at + strlen(label), NULL) : NAN;
    free(text);
    return number;
}

static double cgroup_bytes(void)
{
    char *text = test_read_file("/proc/self/cgroup");
    char *at = text ? strstr(text, "0::") : NULL;
    char path[PATH_MAX] = "";
    if (at)
        snprintf(path, sizeof path, "/sys/fs/cgroup%.*s/memory.current", (int)strcspn(at + 3, "\n"),
                 at + 3);
    free(text);
    return read_number(path, "");
}

struct usage {
    double cgroup, available, resident, hbm_free;
};

static struct usage usage_now(void)
{
    size_t free_bytes, total;
    CU(cuMemGetInfo(&free_bytes, &total));
    return (struct usage){cgroup_bytes() / MIB, read_number("/proc/meminfo", "MemAvailable:") / KIB,
                          read_number("/proc/self/status", "VmRSS:") / KIB,
                          (double)free_bytes / MIB};
}

/* Records and returns what changed since the last call, in MiB. */
static struct usage answer_change(const char *step)
{
    static struct usage last;
    struct usage before = last;
    last = usage_now();
    struct usage change = {last.cgroup - before.cgroup, last.available - before.available,
                           last.resident - before.resident, last.hbm_free - before.hbm_free};
    if (!step)
        return change;
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s", step); /* it may be probe_key()'s own text */
    test_answer(name, "free HBM %+.0f MiB", change.hbm_free);
    test_figure(probe_key("%s: cgroup MiB", name), change.cgroup);
    test_figure(probe_key("%s: MemAvailable MiB", name), change.available);
    test_figure(probe_key("%s: VmRSS MiB", name), change.resident);
    return change;
}

/* Other processes move these totals a little too. */
static bool is_whole(double mebibytes)
{
    return mebibytes > CHARGED_MIB / 2;
}

/* The budget counts host handles itself, and leaves registered pages to the cgroup. */
static void expect_cgroup_charge(const char *what, double mebibytes, bool charged)
{
    if (!gpu_is_simulated() && !isnan(mebibytes))
        EXPECT_MSG(is_whole(mebibytes) == charged, "%s cost the cgroup %.0f MiB", what, mebibytes);
}

static void charge_chunk(char kind)
{
    CUdeviceptr base = region_reserve(CHARGED);
    chunk_properties(kind);
    answer_change(NULL);
    CUmemGenericAllocationHandle handle = chunk_create(CHARGED, kind);
    struct usage created = answer_change(probe_key("%c: create", kind));
    EXPECT(is_whole(-created.hbm_free) == (kind == 'd'));
    chunk_map(base, CHARGED, handle);
    struct usage mapped = answer_change(probe_key("%c: map", kind));
    expect_cgroup_charge("a handle", created.cgroup + mapped.cgroup, false);
    CU(cuMemUnmap(base, CHARGED));
    answer_change(probe_key("%c: unmap", kind));
    CU(cuMemRelease(handle));
    EXPECT(is_whole(answer_change(probe_key("%c: release", kind)).hbm_free) == (kind == 'd'));
}

static void charge_chunk_under_graph(void)
{
    CUgraph graph;
    CUgraphExec replay;
    CUdeviceptr base = region_reserve(CHARGED);
    chunk_back(base, CHARGED, 'd');
    CU(cuStreamBeginCapture(probe_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cuMemsetD8Async(base, 1, MIB, probe_stream));
    CU(cuMemcpyDtoDAsync(base + MIB, base, MIB, probe_stream));
    CU(cuStreamEndCapture(probe_stream, &graph));
    CU(cuGraphInstantiate(&replay, graph, 0));
    CU(cuGraphLaunch(replay, probe_stream));
    CU(cuStreamSynchronize(probe_stream));
    answer_change(NULL);
    CU(cuMemUnmap(base, CHARGED));
    struct usage change =
        answer_change("d: last unmap, with a graph's copy and memset nodes on it");
    EXPECT(is_whole(change.hbm_free));
    CU(cuGraphExecDestroy(replay));
    CU(cuGraphDestroy(graph));
    answer_change("d: destroying that graph");
}

static void charges(void)
{
    size_t free_bytes, total;
    probe_open();
    CU(cuMemGetInfo(&free_bytes, &total));
    test_figure("HBM bytes", (double)total);
    test_figure("free HBM bytes", (double)free_bytes);
    test_figure("MiB in each step", CHARGED_MIB);
    charge_chunk('d');
    charge_chunk('h');
    CUdeviceptr native = probe_allocate(CHARGED);
    answer_change("cuMemAlloc");
    CU(cuMemFree(native));
    answer_change("cuMemFree");
    void *host = probe_pageable(CHARGED);
    region_register(host, CHARGED);
    expect_cgroup_charge("registering", answer_change("cuMemHostRegister").cgroup, true);
    CU(cuMemHostUnregister(host));
    charge_chunk_under_graph();
}

const struct test_case handle_cases[] = {
    {"handle/kinds", .run = survey_kinds},
    {"handle/charges", charges, .alone = true},
    {0},
};
