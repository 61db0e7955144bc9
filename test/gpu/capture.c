/* Which calls are legal while a stream captures in global mode, and what ends a capture. */
#include "region.h"

#include <string.h>

enum rule {
    LEGAL,
    UNSAFE, /* legal only for a thread in relaxed mode */
    FORBIDDEN
};

static CUstream capturing;
static CUresult capture_result;

static struct {
    const char *name;
    bool other_thread; /* the capture is another thread's */
    CUstreamCaptureMode mode;
} situation;

static struct helper capturer;

static void begin_capture(void)
{
    CU(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_add(probe_word, 1, 1, capturing);
}

static void end_capture(void)
{
    CUgraph graph;
    capture_result = cuStreamEndCapture(capturing, &graph);
    if (capture_result == CUDA_SUCCESS)
        CU(cuGraphDestroy(graph));
}

static void set_thread_mode(CUstreamCaptureMode mode)
{
    CU(cuThreadExchangeStreamCaptureMode(&mode));
}

static void enter_situation(void)
{
    if (situation.other_thread)
        helper_start(&capturer, begin_capture, end_capture);
    else
        begin_capture();
    set_thread_mode(situation.mode);
}

static CUresult leave_situation(enum rule rule, const char *call, CUresult result)
{
    set_thread_mode(CU_STREAM_CAPTURE_MODE_GLOBAL);
    if (situation.other_thread)
        helper_finish(&capturer);
    else
        end_capture();
    bool survived = capture_result == CUDA_SUCCESS;
    bool legal =
        rule == LEGAL || (rule == UNSAFE && situation.mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    const char *key = probe_key("%s: %s", situation.name, call);
    const char *fate = survived ? "survives" : "ruined";
    test_answer(key, "%d, capture %s", result, fate);
    EXPECT_MSG(result == (legal ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) &&
                   survived == legal,
               "%s: %d, capture %s", key, result, fate);
    return result;
}

/* Makes the call during a capture of its own, and checks that it follows the rule. */
#define DURING(rule, name, call) (enter_situation(), leave_situation(rule, name, (call)))

/* For a call that later ones depend on: if refused, it is made again with no capture open. */
#define STEP(rule, name, call) (DURING(rule, name, call) == CUDA_SUCCESS ? (void)0 : CU(call))

static void try_mapping(char kind, const char *const names[5])
{
    CUmemAllocationProp properties = chunk_properties(kind);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr base = region_reserve(CHUNK);
    STEP(LEGAL, names[0], cuMemCreate(&handle, CHUNK, &properties, 0));
    STEP(LEGAL, names[1], cuMemMap(base, CHUNK, 0, handle, 0));
    STEP(LEGAL, names[2], chunk_grant(base, CHUNK));
    EXPECT(probe_works(base, CHUNK));
    DURING(LEGAL, names[3], cuMemUnmap(base, CHUNK));
    DURING(LEGAL, names[4], cuMemRelease(handle));
}

static void try_virtual_memory(void)
{
    CUdeviceptr base;
    CUmemGenericAllocationHandle handle;
    STEP(LEGAL, "cuMemAddressReserve", cuMemAddressReserve(&base, CHUNK, 0, 0, 0));
    DURING(LEGAL, "cuMemAddressFree", cuMemAddressFree(base, CHUNK));
    try_mapping('d', (const char *[]){"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemUnmap",
                                      "cuMemRelease"});
    try_mapping('h', (const char *[]){"cuMemCreate host", "cuMemMap host", "cuMemSetAccess host",
                                      "cuMemUnmap host", "cuMemRelease host"});
    base = region_create("d").base;
    DURING(LEGAL, "cuMemRetainAllocationHandle",
           cuMemRetainAllocationHandle(&handle, (void *)base));
}

static void try_allocation(void)
{
    CUdeviceptr p;
    size_t free_bytes, total;
    void *host = probe_pageable(CHUNK);
    DURING(UNSAFE, "cuMemAlloc", cuMemAlloc(&p, CHUNK));
    p = probe_allocate(CHUNK);
    DURING(LEGAL, "cuMemGetAddressRange", cuMemGetAddressRange(NULL, &total, p));
    DURING(UNSAFE, "cuMemFree", cuMemFree(p));
    DURING(UNSAFE, "cuMemFree of 0", cuMemFree(0));
    DURING(LEGAL, "cuMemGetInfo", cuMemGetInfo(&free_bytes, &total));
    STEP(UNSAFE, "cuMemHostRegister", cuMemHostRegister(host, CHUNK, CU_MEMHOSTREGISTER_DEVICEMAP));
    DURING(LEGAL, "cuMemHostGetDevicePointer", cuMemHostGetDevicePointer(&p, host, 0));
    DURING(UNSAFE, "cuMemHostUnregister", cuMemHostUnregister(host));
}

static void try_streams_and_events(void)
{
    CUstream stream;
    CUevent event;
    float milliseconds;
    size_t offset, size;
    STEP(LEGAL, "cuStreamCreate", cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    STEP(LEGAL, "cuEventCreate", cuEventCreate(&event, CU_EVENT_DEFAULT));
    DURING(LEGAL, "cuMemsetD8Async", cuMemsetD8Async(probe_word, 0, 8, stream));
    STEP(LEGAL, "cuEventRecord", cuEventRecord(event, stream));
    CU(cuStreamSynchronize(stream));
    DURING(UNSAFE, "cuEventQuery", cuEventQuery(event));
    DURING(UNSAFE, "cuEventSynchronize", cuEventSynchronize(event));
    DURING(LEGAL, "cuEventElapsedTime", cuEventElapsedTime(&milliseconds, event, event));
    DURING(UNSAFE, "cuStreamQuery", cuStreamQuery(stream));
    DURING(UNSAFE, "cuStreamSynchronize", cuStreamSynchronize(stream));
    DURING(LEGAL, "cuFuncGetParamInfo", cuFuncGetParamInfo(gpu.sum, 0, &offset, &size));
    DURING(FORBIDDEN, "cuCtxRecordEvent", cuCtxRecordEvent(gpu.context, event));
    DURING(FORBIDDEN, "cuCtxSynchronize", cuCtxSynchronize());
    DURING(LEGAL, "cuEventDestroy", cuEventDestroy(event));
    DURING(LEGAL, "cuStreamDestroy", cuStreamDestroy(stream));
}

static void legal_calls(void)
{
    static const char *const names[] = {"own capture", "own capture, relaxed",
                                        "another thread's capture",
                                        "another thread's capture, relaxed"};
    probe_open();
    capturing = probe_new_stream();
    for (size_t i = 0; i < TEST_COUNT(names); i++) {
        situation.name = names[i];
        situation.other_thread = i >= 2;
        situation.mode = i % 2 ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL;
        try_virtual_memory();
        try_allocation();
        try_streams_and_events();
    }
}

static void add_status(struct finding *finding)
{
    static const char *const names[] = {"none", "active", "invalidated"};
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    EXPECT_CU(cuStreamIsCapturing(capturing, &status), CUDA_SUCCESS);
    finding_add(finding, "end=%d status=%s", capture_result, names[status]);
}

static void end_invalidated(struct finding *finding)
{
    begin_capture();
    EXPECT(cuStreamSynchronize(capturing) != CUDA_SUCCESS);
    end_capture();
    add_status(finding);
}

static void end_unjoined(struct finding *finding)
{
    CUevent fork = probe_new_event();
    CUstream branch = probe_new_stream();
    begin_capture();
    CU(cuEventRecord(fork, capturing));
    CU(cuStreamWaitEvent(branch, fork, 0));
    gpu_add(probe_word, 1, 1, branch);
    end_capture();
    add_status(finding);
}

static void end_on_wrong_thread(struct finding *finding)
{
    helper_start(&capturer, begin_capture, end_capture);
    end_capture();
    add_status(finding);
    helper_finish(&capturer);
    finding_add(finding, "then on the right thread:");
    add_status(finding);
}

static void destroy_stream(struct finding *finding)
{
    begin_capture();
    finding_add(finding, "destroy=%d", cuStreamDestroy(capturing));
}

static const struct {
    const char *name;
    void (*run)(struct finding *finding);
    const char *wanted;
} endings[] = {
    {"ending an invalidated capture", end_invalidated, "end=901 status=none"},
    {"ending an unjoined capture", end_unjoined, "end=904 status=none"},
    {"ending on the wrong thread", end_on_wrong_thread,
     "end=908 status=none then on the right thread: end=401 status=none"},
    {"destroying the stream", destroy_stream, "destroy=0"},
};

/* The last two calls succeed only if no capture is left open. */
static void probe_ending(size_t index, struct finding *findings)
{
    CUdeviceptr p;
    capturing = probe_new_stream();
    endings[index].run(&findings[index]);
    finding_add(&findings[index], "cuMemAlloc=%d", cuMemAlloc(&p, CHUNK));
    finding_add(&findings[index], "cuCtxSynchronize=%d", cuCtxSynchronize());
}

static void report_ending(size_t index, const struct finding *findings)
{
    test_answer(endings[index].name, "%s", findings[index].text);
    const char *wanted = probe_key("%s cuMemAlloc=0 cuCtxSynchronize=0", endings[index].wanted);
    EXPECT_MSG(strcmp(findings[index].text, wanted) == 0, "%s: %s", endings[index].name,
               findings[index].text);
}

static void survey_endings(void)
{
    survey_run(&(struct survey){TEST_COUNT(endings), NULL, probe_ending, report_ending});
}

const struct test_case capture_cases[] = {
    {"capture/legal-calls", .run = legal_calls},
    {"capture/endings", .run = survey_endings},
    {0},
};
