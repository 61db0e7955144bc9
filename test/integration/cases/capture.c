/* Any synchronization ruins an open capture, and a graph outlives the placement it was made on. */
#include "cases.h"
#include "graph.h"
#include "job.h"

enum {
    GRAPHS = 300
};

static void replay(CUgraphExec graph)
{
    CU(cuGraphLaunch(graph, main_stream));
    finish_work();
}

/* Two buffers that cannot both fit take turns at being hot, so that a move is nearly always due. */
static void keep_up_pressure(struct buffer rivals[2])
{
    if (is_resident(rivals[0])) {
        struct buffer won = rivals[0];
        rivals[0] = rivals[1];
        rivals[1] = won;
    }
    buffer_sweep(rivals[0]);
}

static void replay_all(CUgraphExec *graphs, struct buffer *target)
{
    for (size_t i = 0; i < GRAPHS; i++)
        CU(cuGraphLaunch(graphs[i], main_stream));
    target->seed += 5;
    buffer_check(*target);
}

static void hundreds_of_captures(void)
{
    CUgraphExec graphs[GRAPHS];
    job_open();
    struct buffer target = buffer_new(card / 8 / GRAPHS / 8 * 8 * GRAPHS), late = {0};
    struct buffer rivals[2] = {buffer_new(card / 8 * 5), buffer_new(card / 8 * 5)};
    CUstream stream = new_stream();
    size_t moves = events_count(EVENT_MOVE);
    for (size_t i = 0; i < GRAPHS; i++) {
        struct buffer part = buffer_part(target, i, GRAPHS);
        keep_up_pressure(rivals);
        if (i % (GRAPHS / 3) == 10) { /* the gaps between captures may be too short for one */
            AWAIT(events_count(EVENT_MOVE) > moves, keep_up_pressure(rivals));
            moves = events_count(EVENT_MOVE);
        }
        capture_begin(stream);
        buffer_add(&part, 2, stream);
        if (i == GRAPHS / 2) {
            capture_relax_thread();
            late.at = allocate(card / 4);
            capture_restore_thread();
        }
        sleep_ms(i % 10 ? 1 : 15); /* the longer spans a tick of the sampler */
        buffer_add(&part, 3, stream);
        graphs[i] = capture_end(stream);
    }
    buffer_retire(buffer_adopt(late.at, card / 4));
    buffer_retire(rivals[0]);
    buffer_retire(rivals[1]);

    struct buffer ballast = push_out(target);
    replay_all(graphs, &target);
    let_return(target, ballast);
    replay_all(graphs, &target);
}

static void spill_during_capture(void)
{
    job_open();
    struct buffer ballast = buffer_new(card);
    CUstream stream = new_stream();
    capture_relax_thread();
    capture_begin(stream);
    struct buffer large = {allocate(card / 4), card / 4, 11};
    struct buffer small = {allocate(4096), 4096, 12};
    gpu_fill(large.at, words_of(large), large.seed, stream);
    gpu_fill(small.at, words_of(small), small.seed, stream);
    idle_at_length();
    if (!job_is_managed()) { /* whose moves need no drain */
        CHECK_EQ(in_hbm(large), 0);
        CHECK_EQ(events_count(EVENT_MOVE), 0);
    }
    replay(capture_end(stream));
    pull_in(large);
    buffer_retire(large);
    buffer_retire(small);
    buffer_retire(ballast);
}

static void free_during_capture(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    CUstream stream = new_stream();
    capture_relax_thread();
    buffer_add(&overflow.ballast, 1, main_stream); /* still queued at the free */
    capture_begin(stream);
    buffer_add(&overflow.spilled, 9, stream);
    CU(cuMemFree(overflow.ballast.at));
    idle_at_length();
    CHECK_EQ(in_hbm(overflow.spilled), 0);
    replay(capture_end(stream));
    AWAIT(is_resident(overflow.spilled), sleep_ms(5));
    CHECK(is_freed(overflow.ballast.at));
    buffer_retire(overflow.spilled);
}

/* Calls that fail must count neither as opening a capture nor as closing one. */
static void moves_wait_for_the_last_capture(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    CUstream streams[] = {new_stream(), new_stream()};
    capture_relax_thread();
    CHECK(cuStreamBeginCapture(main_stream, (CUstreamCaptureMode)99) != CUDA_SUCCESS);
    capture_begin(streams[0]);
    capture_begin(streams[1]);
    capture_end(streams[0]);
    CUgraph none;
    CHECK(cuStreamEndCapture(streams[0], &none) != CUDA_SUCCESS);
    heat_at_length(overflow.spilled);
    CHECK_EQ(in_hbm(overflow.spilled), 0);
    capture_end(streams[1]);
    pull_in(overflow.spilled);
    overflow_retire(overflow);
}

/* A graph that adds to `counted`, copies `source` to `copy`, and sets `cleared`. */
struct operands {
    struct buffer counted, source, copy, cleared;
};

static CUgraphExec capture_nodes(struct operands operands)
{
    CUstream stream = new_stream();
    capture_begin(stream);
    buffer_add(&operands.counted, 1, stream);
    CU(cuMemcpyDtoDAsync(operands.copy.at, operands.source.at, operands.source.bytes, stream));
    CU(cuMemsetD32Async(operands.cleared.at, 0, operands.cleared.bytes / 4, stream));
    return capture_end(stream);
}

static CUDA_MEMSET_NODE_PARAMS describe_clearing(struct buffer buffer)
{
    return (CUDA_MEMSET_NODE_PARAMS){
        .dst = buffer.at, .elementSize = 4, .width = buffer.bytes / 4, .height = 1};
}

static void check_cleared(struct buffer buffer)
{
    CHECK_EQ(gpu_read_sum(buffer.at, words_of(buffer), host_word(), main_stream), 0);
}

static CUgraphExec build_nodes(struct operands operands)
{
    size_t words = words_of(operands.counted);
    CUDA_KERNEL_NODE_PARAMS kernel = {
        .func = gpu.add,
        .gridDimX = gpu_blocks(words),
        .blockDimX = GPU_BLOCK_THREADS,
        .kernelParams = (void *[]){&operands.counted.at, &words, &(uint64_t){1}},
    };
    kernel.gridDimY = kernel.gridDimZ = kernel.blockDimY = kernel.blockDimZ = 1;
    CUDA_MEMCPY3D copy = {.WidthInBytes = operands.source.bytes, .Height = 1, .Depth = 1};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = operands.source.at;
    copy.dstDevice = operands.copy.at;
    CUDA_MEMSET_NODE_PARAMS set = describe_clearing(operands.cleared);
    CUgraph graph, child;
    CUgraphNode node;
    CU(cuGraphCreate(&graph, 0));
    CU(cuGraphCreate(&child, 0));
    CU(cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    CU(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, gpu.context));
    CU(cuGraphAddMemsetNode(&node, child, NULL, 0, &set, gpu.context));
    CU(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
    CU(cuGraphDestroy(child));
    return graph_instantiate(graph);
}

static void replay_and_check(CUgraphExec graph, struct operands *operands)
{
    buffer_add(&operands->source, 100, main_stream);
    replay(graph);
    operands->counted.seed++;
    operands->copy.seed = operands->source.seed;
    buffer_check(operands->counted);
    buffer_check(operands->copy);
    check_cleared(operands->cleared);
    operands->cleared = buffer_adopt(operands->cleared.at, operands->cleared.bytes);
}

static size_t operands_in_hbm(struct operands operands)
{
    return in_hbm(operands.counted) + in_hbm(operands.source) + in_hbm(operands.copy) +
           in_hbm(operands.cleared);
}

static void graph_across_moves(CUgraphExec (*make)(struct operands))
{
    job_open();
    size_t bytes = card / 16;
    struct operands operands = {buffer_new(bytes), buffer_new(bytes), buffer_new(bytes),
                                buffer_new(bytes)};
    CUgraphExec graph = make(operands);
    replay_and_check(graph, &operands);

    struct buffer ballast = push_out(operands.counted);
    AWAIT(operands_in_hbm(operands) == 0, buffer_sweep(ballast));
    replay_and_check(graph, &operands);
    buffer_retire(ballast);
    AWAIT(operands_in_hbm(operands) == 4 * bytes, sleep_ms(5));
    replay_and_check(graph, &operands);
}

static void captured_nodes(void)
{
    graph_across_moves(capture_nodes);
}

static void built_nodes(void)
{
    graph_across_moves(build_nodes);
}

/* The new operand was never in the graph that was instantiated. */
static void updated_memset_node(void)
{
    job_open();
    struct buffer first = buffer_new(card / 16), second = buffer_new(card / 16);
    CUDA_MEMSET_NODE_PARAMS set = describe_clearing(first);
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec executable;
    CU(cuGraphCreate(&graph, 0));
    CU(cuGraphAddMemsetNode(&node, graph, NULL, 0, &set, gpu.context));
    CU(cuGraphInstantiate(&executable, graph, 0));
    set = describe_clearing(second);
    CU(cuGraphExecMemsetNodeSetParams(executable, node, &set, gpu.context));
    push_out(second);
    replay(executable);
    check_cleared(second);
    buffer_check(first);
}

const struct test_case capture_cases[] = {
    {.name = "capture/hundreds-under-pressure", .run = hundreds_of_captures, .timeout_s = 120},
    {.name = "capture/spill-inside", .run = spill_during_capture},
    {.name = "capture/free-inside", .run = free_during_capture, {LATE_WORK}},
    {.name = "capture/moves-wait-for-the-last", .run = moves_wait_for_the_last_capture},
    {.name = "capture/captured-copy-and-memset-nodes", .run = captured_nodes},
    {.name = "capture/built-copy-and-memset-nodes", .run = built_nodes},
    {.name = "capture/updated-memset-node", .run = updated_memset_node},
    {0},
};
