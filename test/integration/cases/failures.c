/* The Nth driver call of an operation fails, for every N. The program sees success or an ordinary
 * error, its retry works, no byte is lost, and in the end nothing has leaked. */
#include "allocators.h"
#include "cases.h"
#include "holdings.h"
#include "job.h"
#include "rank.h"

#include <stdio.h>
#include <string.h>

#define MAPPED "VRAMPOOL_ENGINE=mapped"
#define BUDGET "VRAMPOOL_TIERS=host=32M"
#define BUDGET_BYTES (32 * MIB)

/* Callers treat a shortage differently from any other error. */
static const struct cudasim_failure manners[] = {
    {"*", .error = CUDA_ERROR_OUT_OF_MEMORY, .callers = CUDASIM_THIS_THREAD},
    {"*", .error = CUDA_ERROR_UNKNOWN, .callers = CUDASIM_THIS_THREAD},
    {"cuMem*", .error = CUDA_ERROR_UNKNOWN, .lasting = true, .callers = CUDASIM_THIS_THREAD},
};

static struct cudasim_failure planned;
static const char *failed; /* the function, once the plan has struck */
static char all_failed[2048];

static void arm(void)
{
    failed = NULL;
    plan_failure(planned);
}

static void disarm(void)
{
    const char *function = plan_failure((struct cudasim_failure){0});
    if (!function)
        return;
    failed = function;
    printf("call %d, %s, gave %d\n", (int)planned.nth, failed, planned.error);
    fflush(stdout);
    size_t length = strlen(all_failed);
    if (!strstr(all_failed, function))
        snprintf(all_failed + length, sizeof all_failed - length, "%s ", function);
}

static bool recover(const char *call, CUresult result)
{
    disarm();
    CHECK_MSG(failed, "%s gave %s by itself", call, gpu_error_name(result));
    return true;
}

static void check_thread_is_as_it_was(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CU(cuThreadExchangeStreamCaptureMode(&mode));
    CHECK_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUcontext popped, below;
    CU(cuCtxPopCurrent(&popped));
    CU(cuCtxGetCurrent(&below));
    CHECK(popped == gpu.context && !below);
    CU(cuCtxPushCurrent(popped));
}

/* A trial arms and disarms the plan round its operation. */
static void sweep(struct cudasim_failure manner, void (*trial)(void))
{
    planned = manner;
    do {
        planned.nth++;
        trial();
        check_thread_is_as_it_was();
    } while (failed);
}

static void sweep_each_manner(void (*trial)(void))
{
    for (size_t i = 0; i < TEST_COUNT(manners); i++)
        sweep(manners[i], trial);
}

static const struct allocator *allocator;
static size_t trial_bytes;

static struct holdings begin(void)
{
    job_open();
    allocator = test_current()->data;
    allocators_on_failure = recover;
    /* What a process sets up at its first spill or export is no leak. */
    struct block first = block_new(allocator, GRANULE, main_stream);
    if (allocator->export)
        allocator->export(&first);
    block_free(first);
    finish_work();
    struct holdings before = holdings_now();
    overflow_retire(overflow_new(GRANULE));
    before.descriptors = holdings_now().descriptors;
    return before;
}

static bool has_failed(const char *function)
{
    return job_is_managed() || strstr(all_failed, function);
}

/* The whole budget can still be had, and no more. */
static void finish(struct holdings before, const char *must_have_failed)
{
    finish_work();
    holdings_await(before);
    CUdeviceptr at;
    CU_IS(cuMemAlloc(&at, card + BUDGET_BYTES + GRANULE), CUDA_ERROR_OUT_OF_MEMORY);
    bool is_whole_or_nothing = count_messages("stay whole");
    buffer_retire(buffer_new(is_whole_or_nothing ? BUDGET_BYTES : card + BUDGET_BYTES - GRANULE));
    test_answer("failed", "%s", all_failed);
    CHECK_MSG(has_failed(must_have_failed), "no %s", must_have_failed);
}

static struct buffer fill(struct block block)
{
    return buffer_adopt(block.at, block.bytes);
}

static void check_and_free(struct block block, struct buffer contents)
{
    buffer_sweep(contents);
    block_free(block);
    finish_work();
}

static void try_allocation(void)
{
    arm();
    struct block block = block_new(allocator, trial_bytes, main_stream);
    disarm();
    check_and_free(block, fill(block));
}

static void try_free(void)
{
    struct block block = block_new(allocator, trial_bytes, main_stream);
    gpu_add(block.at, block.bytes / 8, 1, main_stream); /* an early release would fault it */
    arm();
    block_free(block);
    disarm();
    finish_work();
}

static void try_export(void)
{
    struct block block = block_new(allocator, trial_bytes, main_stream);
    struct buffer contents = fill(block);
    arm();
    allocator->export(&block);
    disarm();
    check_and_free(block, contents);
}

/* On an empty card, then across the edge of a full one, and then small enough for a slab. */
static void sweep_each_place(void (*trial)(void))
{
    trial_bytes = 3 * GRANULE;
    sweep_each_manner(trial);
    struct buffer bystander = buffer_new(card - 3 * GRANULE);
    trial_bytes = 4 * GRANULE;
    sweep_each_manner(trial);
    struct buffer rest = buffer_new(2 * GRANULE), more = buffer_new(GRANULE);
    trial_bytes = 64 * KIB;
    sweep_each_manner(trial);
    buffer_retire(more);
    buffer_retire(rest);
    buffer_retire(bystander);
}

static void in_allocation(void)
{
    struct holdings before = begin();
    sweep_each_place(try_allocation);
    finish(before, "cuMemSetAccess");
}

/* On a busy machine the sampler may release the memory first, which ends a sweep early. */
static void in_free(void)
{
    struct holdings before = begin();
    const char *last_call = allocator == &allocators[ALLOCATOR_POOL] ? "cu" : "cuMemRelease";
    sweep_each_place(try_free);
    AWAIT(has_failed(last_call), sweep_each_place(try_free));
    finish(before, last_call);
}

static void in_export(void)
{
    struct holdings before = begin();
    sweep_each_place(try_export);
    finish(before, allocator == &allocators[ALLOCATOR_VMM] ? "cuMemExport" : "cuIpcGetMemHandle");
}

/* A pool gives back what lies round an allocation that is still live. */
static void try_trim(void)
{
    block_free(block_new(allocator, 6 * GRANULE, main_stream));
    struct block kept = block_new(allocator, GRANULE, main_stream);
    arm();
    finish_work();
    disarm();
    check_and_free(kept, fill(kept));
}

static void in_trim(void)
{
    struct holdings before = begin();
    sweep((struct cudasim_failure){"cuMem*", .error = CUDA_ERROR_UNKNOWN}, try_trim);
    finish(before, "cuMemUnmap");
}

static struct rank peer;
static struct offer offer;

static void try_open_and_close(void)
{
    struct buffer opened;
    arm();
    CUresult result = offer_try(offer, &opened);
    if (result && recover("cuIpcOpenMemHandle", result))
        opened = offer_open(offer);
    CU(cuIpcCloseMemHandle(opened.at));
    disarm();
}

/* Its own calls fail first. Then the owner's do, between each two meetings. */
static void importer(struct rank owner)
{
    job_open();
    offer = offer_receive(owner);
    struct holdings before = holdings_now();
    sweep_each_manner(try_open_and_close);
    CHECK(strstr(all_failed, "cuMemImportFromShareableHandle") && strstr(all_failed, "cuMemUnmap"));
    rank_meet(owner);
    while ((offer = offer_receive(owner)).buffer.bytes) {
        struct buffer opened;
        CUresult result = offer_try(offer, &opened);
        rank_meet(owner);
        rank_meet(owner);
        opened = result ? offer_open(offer) : opened;
        buffer_check(opened);
        CU(cuIpcCloseMemHandle(opened.at));
    }
    before.free_on_card = before.free_as_told = 0; /* the card is shared */
    holdings_await(before);
}

static void try_serving(void)
{
    arm();
    rank_send(peer, &offer, sizeof offer);
    rank_meet(peer);
    disarm();
    rank_meet(peer);
}

static void in_ipc(void)
{
    job_needs_simulator("makes calls fail");
    peer = rank_start(importer);
    struct holdings before = begin();
    struct buffer ballast = buffer_new(card - 3 * GRANULE), split = buffer_new(4 * GRANULE);
    offer = offer_of(split);
    rank_send(peer, &offer, sizeof offer);
    rank_meet(peer);
    sweep((struct cudasim_failure){"cuMemExport*", .error = CUDA_ERROR_UNKNOWN}, try_serving);
    rank_send(peer, &(struct offer){0}, sizeof offer);
    rank_finish(peer);
    buffer_retire(split);
    buffer_retire(ballast);
    finish(before, "cuMemExportToShareableHandle");
}

static bool bring_in(struct buffer buffer)
{
    if (job_is_managed())
        buffer_sweep(buffer);
    else /* much sooner than heat would */
        cuPointerSetAttribute(&(int){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, buffer.at);
    return is_resident(buffer);
}

/* The card is full, so one chunk goes out for each that comes in. */
static void try_move(void)
{
    struct buffer ballast = buffer_new(card), late = buffer_new(2 * GRANULE);
    arm();
    AWAIT(bring_in(late), sleep_ms(1));
    disarm();
    buffer_sweep(ballast);
    buffer_retire(late);
    CU(cuMemFree(ballast.at));
}

static void in_move(void)
{
    struct holdings before = begin();
    struct cudasim_failure manner = manners[1];
    manner.callers = CUDASIM_OTHER_THREADS;
    /* Heat takes an unknown number of rounds, and only these calls belong to the move. */
    if (job_is_managed())
        strcpy(manner.function, "cuMem[AP]*");
    /* A sweep ends early if a fault brings the data in first. */
    AWAIT(strstr(all_failed, job_is_managed() ? "cuMemPrefetchAsync" : "cuMemcpyAsync"),
          sweep(manner, try_move));
    finish(before, "cuMemUnmap");
}

/* A move that is tried again would mend a wrong mapping, so here none can succeed. */
static void in_every_copy(void)
{
    struct holdings before = begin();
    struct buffer ballast = buffer_new(card), late = buffer_new(2 * GRANULE);
    planned = (struct cudasim_failure){"cuMemcpyAsync", 1, CUDA_ERROR_UNKNOWN, .lasting = true,
                                       .callers = CUDASIM_OTHER_THREADS};
    arm();
    CHECK(!bring_in(late));
    buffer_check(ballast);
    buffer_add(&ballast, 1, main_stream);
    finish_work();
    disarm();
    AWAIT(bring_in(late), sleep_ms(1));
    buffer_retire(late);
    buffer_retire(ballast);
    finish(before, "cuMemcpyAsync");
}

#define CASE(title, function, row, ...)                                                            \
    {                                                                                              \
        .name = "failure/" title, .run = (function), {BUDGET, __VA_ARGS__},                        \
        .data = &allocators[ALLOCATOR_##row], .timeout_s = 120                                     \
    }

const struct test_case failure_cases[] = {
    CASE("move", in_move, PLAIN, NULL),
    CASE("every-copy", in_every_copy, PLAIN, MAPPED),
    CASE("allocation", in_allocation, PLAIN, NULL),
    CASE("free", in_free, PLAIN, LATE_WORK),
    CASE("export", in_export, PLAIN, MAPPED),
    CASE("ipc", in_ipc, PLAIN, MAPPED),
    CASE("free-on-an-old-driver", in_free, PLAIN, LATE_WORK, OLD_DRIVER),
    CASE("allocation-of-registered-memory", in_allocation, PLAIN, NO_HOST_HANDLES),
    CASE("free-of-registered-memory", in_free, PLAIN, NO_HOST_HANDLES),
    CASE("vmm-allocation", in_allocation, VMM, NULL),
    CASE("vmm-free", in_free, VMM, LATE_WORK),
    CASE("vmm-export", in_export, VMM, NULL),
    CASE("pool-allocation", in_allocation, POOL, NULL),
    CASE("pool-free", in_free, POOL, LATE_WORK),
    CASE("pool-trim", in_trim, POOL, NULL),
    {0},
};
