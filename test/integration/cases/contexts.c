/* The driver frees cuMemAlloc memory with its context, but not the handles that stand in for it. */
#include "cases.h"
#include "job.h"

/* Leaves memory of every kind live and a kernel queued, ends the context, and starts again. */
static void end_and_go_on(void (*begin)(void), void (*end)(void))
{
    CU(cuInit(0));
    begin();
    job_adopt_context();
    size_t before = free_bytes();
    struct overflow overflow = overflow_new(card / 2);
    for (int i = 0; i < 3; i++)
        allocate(GRANULE - 8);
    buffer_add(&overflow.spilled, 1, main_stream);
    end();
    CHECK_EQ(events_count(EVENT_FREE), events_count(EVENT_ALLOC));

    begin();
    job_adopt_context();
    CHECK_EQ(free_bytes(), before);
    run_small_job();
}

static void retain_primary(void)
{
    CU(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    CU(cuCtxSetCurrent(gpu.context));
}

static void reset_primary(void)
{
    CU(cuDevicePrimaryCtxReset(0));
}

static void release_primary(void)
{
    CU(cuDevicePrimaryCtxRelease(0));
}

static void create_context(void)
{
    new_context(0);
}

static void destroy_context(void)
{
    CU(cuCtxDestroy(gpu.context));
}

static void reset(void)
{
    end_and_go_on(retain_primary, reset_primary);
}

static void last_release(void)
{
    end_and_go_on(retain_primary, release_primary);
}

static void destroy(void)
{
    end_and_go_on(create_context, destroy_context);
}

static void earlier_release_frees_nothing(void)
{
    job_open();
    retain_primary();
    struct overflow overflow = overflow_new(card / 4);
    release_primary();
    CHECK_EQ(events_count(EVENT_FREE), 0);
    pull_in(overflow.spilled);
    overflow_retire(overflow);
}

/* Another context, with a queue of work on memory that no argument shows. */
struct neighbour {
    CUcontext context;
    CUstream stream;
    CUfunction fill, add_indirect;
    CUdeviceptr pointer;
};

static struct neighbour neighbour_open(CUdevice device)
{
    struct neighbour neighbour = {.context = new_context(device)};
    CUmodule module;
    CU(cuModuleLoadData(&module, gpu_kernels_ptx));
    CU(cuModuleGetFunction(&neighbour.add_indirect, module, "add_indirect"));
    CU(cuModuleGetFunction(&neighbour.fill, module, "fill"));
    neighbour.stream = new_stream();
    neighbour.pointer = host_word();
    CU(cuCtxSetCurrent(gpu.context));
    return neighbour;
}

/* Waits for the last batch before it queues the next, so that one is always in flight. */
static void neighbour_add(const struct neighbour *neighbour, struct buffer *target)
{
    size_t words = words_of(*target);
    CUdeviceptr pointer = neighbour->pointer;
    CU(cuCtxSetCurrent(neighbour->context));
    CU(cuStreamSynchronize(neighbour->stream));
    *(CUdeviceptr *)pointer = target->at;
    for (int i = 0; i < 4; i++, target->seed++)
        CU(gpu_launch(neighbour->add_indirect, words, (void *[]){&pointer, &words, &(uint64_t){1}},
                      neighbour->stream));
    CU(cuCtxSetCurrent(gpu.context));
}

static void move_under_neighbour(const struct neighbour *neighbour, struct buffer *target)
{
    struct buffer ballast = buffer_new(card);
    AWAIT(in_hbm(*target) == 0, {
        buffer_sweep(ballast);
        neighbour_add(neighbour, target);
    });
    buffer_retire(ballast);
    AWAIT(is_resident(*target), {
        neighbour_add(neighbour, target);
        sleep_ms(3);
    });
    CU(cuStreamSynchronize(neighbour->stream));
    buffer_check(*target);
}

static void two_contexts(void)
{
    job_open();
    struct neighbour neighbour = neighbour_open(0);
    struct buffer ours = buffer_new(card / 8);
    CU(cuCtxSetCurrent(neighbour.context));
    /* Only its own context may run kernels on it. */
    struct buffer theirs = {allocate(card / 8), card / 8, 5};
    CU(gpu_launch(neighbour.fill, words_of(theirs),
                  (void *[]){&theirs.at, &(size_t){words_of(theirs)}, &theirs.seed},
                  neighbour.stream));
    CU(cuCtxSetCurrent(gpu.context));
    CUcontext owner;
    CU(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, theirs.at));
    CHECK(owner == neighbour.context);

    move_under_neighbour(&neighbour, &theirs);
    CU(cuCtxDestroy(neighbour.context));
    CHECK(is_freed(theirs.at) && !is_freed(ours.at));
    run_small_job();
    buffer_retire(ours);
}

static void peer_access(void)
{
    job_open();
    struct neighbour peer = neighbour_open(1);
    struct buffer early = buffer_new(card / 8);
    CU(cuCtxSetCurrent(peer.context));
    CU(cuCtxEnablePeerAccess(gpu.context, 0));
    CU(cuCtxSetCurrent(gpu.context));
    struct buffer late = buffer_new(card / 8);
    move_under_neighbour(&peer, &early);
    move_under_neighbour(&peer, &late);
    neighbour_add(&peer, &late);
    CU(cuMemFree(late.at)); /* waits for the peer's kernels */
    CU(cuStreamSynchronize(peer.stream));
}

static void each_gpu_spills_alone(void)
{
    job_open();
    struct buffer first = buffer_new(card / 4 * 3);
    CUcontext first_context = gpu.context;
    new_context(1);
    job_adopt_context();
    CHECK_EQ(free_bytes(), card);
    struct overflow overflow = overflow_new(card / 4);
    int ordinal;
    CU(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, overflow.spilled.at));
    CHECK_EQ(ordinal, 1);
    pull_in(overflow.spilled);
    overflow_retire(overflow);

    CU(cuCtxSetCurrent(first_context));
    job_adopt_context();
    CHECK(events_latest(first.at).kind == EVENT_ALLOC && is_resident(first));
    CHECK_EQ(free_bytes(), card / 4);
    buffer_retire(first);
}

const struct test_case context_cases[] = {
    {.name = "context/reset", .run = reset},
    {.name = "context/last-release", .run = last_release},
    {.name = "context/destroy", .run = destroy},
    {.name = "context/earlier-release-frees-nothing", .run = earlier_release_frees_nothing},
    {.name = "context/two-on-one-gpu", .run = two_contexts, {LATE_WORK}},
    {.name = "context/peer-access-across-moves", .run = peer_access, {"CUDASIM_GPUS=2", LATE_WORK}},
    {.name = "context/each-gpu-spills-alone", .run = each_gpu_spills_alone, {"CUDASIM_GPUS=2"}},
    {0},
};
