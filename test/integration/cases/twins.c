/* The managed engine reads the tables that a graph writes for itself, by launching a twin of it.
 * The program must not be able to tell. */
#include "cases.h"
#include "graph.h"
#include "holdings.h"
#include "marking.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    OPERAND_BYTES = 3 << 19, /* too much to share a block of the driver's */
    FILLER_NODES = 10000,
    CALLS_OF_A_MAKING = 40 /* more than any launch takes that makes no twin */
};

static void learn(void (*step)(void))
{
    open_experts();
    capture_step(step);
    route_until_fast();
}

static void experts_of_a_graph(void)
{
    learn(forward);
    retire_experts();
}

/* As PyTorch's allocator has it, so that between replays nothing looks like a table. */
static void forward_and_reuse(void)
{
    forward();
    gpu_fill(picking.experts.ids, picking.experts.count / 2, GPU_MASK, main_stream);
}

static void scratch_is_reused(void)
{
    learn(forward_and_reuse);
    retire_experts();
}

static CUgraphExec pieces[LAYERS];

static void replay_pieces(void)
{
    for (size_t layer = 0; layer < LAYERS; layer++)
        CU(cuGraphLaunch(pieces[layer], main_stream));
}

/* As vLLM's piecewise graphs are. */
static void a_graph_for_each_layer(void)
{
    open_experts();
    for (size_t layer = 0; layer < LAYERS; layer++) {
        capture_begin(main_stream);
        forward_layer(layer);
        pieces[layer] = capture_end(main_stream);
    }
    picking.route_by = replay_pieces;
    route_until_fast();
    retire_experts();
}

static void learn_marking(void)
{
    instantiate_marking();
    route_until_fast();
}

static void set_kernel(CUgraphExec exec)
{
    CUDA_KERNEL_NODE_PARAMS kernel;
    CU(cuGraphKernelNodeGetParams(marking.nodes[NODES + 2], &kernel));
    kernel.kernelParams = (void *[]){&(CUdeviceptr){mark(2)}, &(size_t){1}, &(uint64_t){4}};
    CU(exec ? cuGraphExecKernelNodeSetParams(exec, marking.nodes[NODES + 2], &kernel)
            : cuGraphKernelNodeSetParams(marking.nodes[NODES + 2], &kernel));
}

static void kernel_is_changed(void)
{
    learn_marking();
    set_kernel(picking.graph);
    check_marks(1, 2, 4);
}

static void copy_is_changed(void)
{
    CUDA_MEMCPY3D copy;
    learn_marking();
    CU(cuGraphMemcpyNodeGetParams(marking.nodes[NODES + 1], &copy));
    copy.srcDevice = mark(4);
    CU(cuGraphExecMemcpyNodeSetParams(picking.graph, marking.nodes[NODES + 1], &copy, gpu.context));
    check_marks(1, 3, 3);
}

static void memset_is_changed(void)
{
    CUDA_MEMSET_NODE_PARAMS set;
    learn_marking();
    CU(cuGraphMemsetNodeGetParams(marking.nodes[NODES], &set));
    set.value = 2;
    CU(cuGraphExecMemsetNodeSetParams(picking.graph, marking.nodes[NODES], &set, gpu.context));
    check_marks(2, 2, 3);
}

static void node_is_disabled(void)
{
    learn_marking();
    CU(cuGraphNodeSetEnabled(picking.graph, marking.nodes[NODES + 2], 0));
    check_marks(1, 2, 0);
}

static void update(void)
{
    CU(cuGraphExecUpdate(picking.graph, capture_marking(4), &(CUgraphExecUpdateResultInfo){0}));
}

static void graph_is_updated(void)
{
    learn_marking();
    update();
    check_marks(1, 2, 4);
}

/* That does nothing to an executable that has been made. */
static void source_is_changed(void)
{
    instantiate_marking();
    set_kernel(NULL);
    route_until_fast();
    check_marks(1, 2, 3);
}

/* The kernels at its ends go untapped, and the others do not. */
static void programmatic_edge(void)
{
    open_marking();
    let_overlap(NODES - 1, NODES + 2, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    CU(cuGraphInstantiate(&picking.graph, marking.source,
                          CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY));
    AWAIT(tabled_chunks(), route());
    check_marks(1, 2, 3);
}

static void check_sum_in(CUstream stream)
{
    uint64_t actual;
    CU(cuMemcpyDtoHAsync(&actual, picking.sum, sizeof actual, stream));
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(actual, picking.expected);
    sleep_ms(5);
}

/* Nothing but the driver's order of an executable's launches has the last wait for the others. */
static void launch_in_turn(CUstream first, size_t launches, void (*between)(void), CUstream last)
{
    uint64_t before = picking.expected;
    choose_experts();
    picking.expected += launches * (picking.expected - before);
    finish_work();
    for (size_t i = 0; i < launches; i++)
        CU(cuGraphLaunch(picking.graph, first));
    if (between)
        between();
    CU(cuGraphLaunch(picking.graph, last));
    check_sum_in(last);
}

static void launches_stay_in_order(void)
{
    learn_marking();
    CUstream other = new_stream();
    for (size_t round = 0; round < ROUNDS; round++)
        launch_in_turn(main_stream, 1 + round % 3, NULL, other);
    launch_in_turn(main_stream, 3, update, other);
}

/* An upload waits for the launches before it, in any stream. */
static void upload_stays_in_order(void)
{
    learn(forward);
    CUstream other = new_stream();
    for (size_t round = 0; round < ROUNDS; round++) {
        choose_experts();
        CU(cuGraphLaunch(picking.graph, main_stream));
        CU(cuGraphUpload(picking.graph, other));
        check_sum_in(other);
        route();
    }
}

static CUstream capturing;

static void begin_capture(void)
{
    CU(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_RELAXED));
}

/* No look is taken then, but the twins that have been launched must still be waited for. */
static void order_holds_beside_a_capture(void)
{
    learn(forward);
    CUstream other = new_stream();
    capturing = new_stream();
    for (size_t round = 0; round < ROUNDS; round++) {
        launch_in_turn(main_stream, 3, begin_capture, other);
        CU(cuGraphExecDestroy(capture_end(capturing)));
    }
}

/* Returns the driver calls that it took. */
static uint64_t launch_step(void)
{
    choose_experts();
    uint64_t before = holdings_now().driver.calls, own = holdings_now().driver.calls - before;
    CU(cuGraphLaunch(picking.graph, main_stream));
    return holdings_now().driver.calls - before - 2 * own;
}

static void settle(void)
{
    finish_work();
    sleep_ms(1);
}

/* The last launch is still queued. */
static void launch_until_a_twin_is_made(void)
{
    AWAIT(launch_step() > CALLS_OF_A_MAKING, settle());
}

/* The kernels are given both and read neither, so the program may give them up at any time. A
 * glance copies the first, and a trial the second, which looks like a length. */
static void stale_operands_are_freed(void)
{
    job_open();
    CUdeviceptr operands[] = {allocate(OPERAND_BYTES), allocate(OPERAND_BYTES)};
    open_experts();
    picking.experts.in = operands[0];
    picking.experts.padded_count = operands[1];
    CU(cuMemsetD32Async(picking.experts.padded_count, picking.experts.count, 1, main_stream));
    capture_step(forward);
    CUstream other = new_stream();
    launch_until_a_twin_is_made();
    CU(cuMemFreeAsync(picking.experts.in, other));
    CU(cuStreamSynchronize(other));
    launch_until_a_twin_is_made();
    CU(cuMemFree(picking.experts.padded_count));
    route_for(1);
    retire_experts();
}

static atomic_bool has_freed;

static void forward_and_idle(void)
{
    forward();
    for (size_t i = 0; i < FILLER_NODES; i++)
        CU(cuMemsetD8Async(picking.experts.ids, 0, 1, main_stream));
}

/* A twin's making begins with a clone of all the nodes, and adds its own soon after. */
static void *free_during_a_making(void *objects_before)
{
    CU(cuCtxSetCurrent(gpu.context));
    uint64_t cloned = *(uint64_t *)objects_before + FILLER_NODES, objects = 0;
    while (objects < cloned)
        objects = holdings_now().driver.objects;
    while (holdings_now().driver.objects == objects)
        continue;
    CU(cuMemFree(picking.experts.in));
    has_freed = true;
    return NULL;
}

static void operand_is_freed_during_a_making(void)
{
    pthread_t thread;
    job_open();
    CUdeviceptr stale = allocate(OPERAND_BYTES);
    open_experts();
    picking.experts.in = stale;
    capture_step(forward_and_idle);
    uint64_t objects = holdings_now().driver.objects;
    CHECK(!pthread_create(&thread, NULL, free_during_a_making, &objects));
    AWAIT(has_freed, route());
    CHECK(!pthread_join(thread, NULL));
    route();
}

static void renew_graph(void)
{
    CU(cuGraphExecDestroy(picking.graph));
    capture_step(forward);
}

/* Each is destroyed with a twin's launch still queued. Events are kept for reuse, but soon suffice.
 */
static void twins_go_with_their_graphs(void)
{
    learn(forward);
    uint64_t before = holdings_now().driver.objects;
    for (size_t round = 0; round < ROUNDS; round++) {
        renew_graph();
        launch_until_a_twin_is_made();
    }
    route();
    CHECK(holdings_now().driver.objects < before + (uint64_t)ROUNDS * NODES / 2);
}

static bool strikes(struct cudasim_failure plan)
{
    choose_experts();
    plan_failure(plan);
    CUresult result = cuGraphLaunch(picking.graph, main_stream);
    bool has_struck = plan_failure((struct cudasim_failure){0});
    CU(result);
    check_sum_in(main_stream);
    return has_struck;
}

/* A new graph's first launch makes no twin, and one that makes a twin may not yet launch it. */
static void fail_once(const char *function, uint64_t nth)
{
    struct cudasim_failure plan = {"", nth, CUDA_ERROR_UNKNOWN, .callers = CUDASIM_THIS_THREAD};
    snprintf(plan.function, sizeof plan.function, "%s", function);
    renew_graph();
    route();
    AWAIT(strikes(plan), (void)0);
    route();
}

static void calls_fail(void)
{
    static const char *const functions[] = {"cuGraphClone",
                                            "cuGraphNodeGetDependentNodes",
                                            "cuGraphNodeGetDependencies",
                                            "cuGraphAddMemcpyNode",
                                            "cuGraphAddEventRecordNode",
                                            "cuGraphAddDependencies",
                                            "cuGraphInstantiateWithFlags",
                                            "cuGraphDestroy",
                                            "cuMemcpyAsync",
                                            "cuStreamGetId"};
    learn(forward);
    for (size_t i = 0; i < TEST_COUNT(functions); i++)
        fail_once(functions[i], 1);
    for (uint64_t nth = 1; nth <= 3; nth++)
        fail_once("cuEventRecord", nth);
    retire_experts();
}

/* The program's own launch is the second, unless there is no twin. */
static void twin_cannot_be_launched(void)
{
    learn(forward);
    for (CUresult result = CUDA_ERROR_UNKNOWN; result;) {
        choose_experts();
        plan_failure((struct cudasim_failure){"cuGraphLaunch", 1, CUDA_ERROR_UNKNOWN, false,
                                              CUDASIM_THIS_THREAD});
        result = cuGraphLaunch(picking.graph, main_stream);
        CHECK(plan_failure((struct cudasim_failure){0}));
        if (result)
            CU(cuGraphLaunch(picking.graph, main_stream));
        route();
    }
    retire_experts();
}

static void context_ends(void)
{
    for (int life = 0; life < 2; life++) {
        learn(forward);
        launch_step();
        CU(cuDevicePrimaryCtxReset(gpu.device));
        CU(cuGraphExecDestroy(picking.graph));
    }
}

/* The driver cannot be asked to destroy anything afterwards. */
static void twins_go_before_their_context(void)
{
    learn(forward);
    plan_failure((struct cudasim_failure){"cuGraphDestroy", 1, CUDA_ERROR_UNKNOWN, false,
                                          CUDASIM_THIS_THREAD});
    CU(cuDevicePrimaryCtxReset(gpu.device));
    CHECK(plan_failure((struct cudasim_failure){0}));
}

const struct test_case twin_cases[] = {
    TWINS("experts-of-a-graph", experts_of_a_graph, twins_showed_the_tables, NULL),
    TWINS("scratch-is-reused", scratch_is_reused, twins_showed_the_tables, NULL),
    TWINS("a-graph-for-each-layer", a_graph_for_each_layer, twins_showed_the_tables, NULL),
    TWINS("programmatic-edge", programmatic_edge, twins_showed_the_tables, NULL),
    TWINS("kernel-is-changed", kernel_is_changed, twins_were_made, NULL),
    TWINS("copy-is-changed", copy_is_changed, twins_were_made, NULL),
    TWINS("memset-is-changed", memset_is_changed, twins_were_made, NULL),
    TWINS("node-is-disabled", node_is_disabled, twins_were_made, NULL),
    TWINS("graph-is-updated", graph_is_updated, twins_were_made, NULL),
    TWINS("source-is-changed", source_is_changed, twins_were_made, NULL),
    TWINS("launches-stay-in-order", launches_stay_in_order, twins_were_made, LATE_WORK),
    TWINS("upload-stays-in-order", upload_stays_in_order, twins_were_made, LATE_WORK),
    TWINS("order-holds-beside-a-capture", order_holds_beside_a_capture, twins_were_made, LATE_WORK),
    TWINS("stale-operands-are-freed", stale_operands_are_freed, twins_were_made, LATE_WORK),
    TWINS("operand-is-freed-meanwhile", operand_is_freed_during_a_making, twins_were_made, NULL),
    TWINS("go-with-their-graphs", twins_go_with_their_graphs, twins_were_made, LATE_WORK),
    TWINS("calls-fail", calls_fail, twins_were_made, NULL),
    TWINS("cannot-be-launched", twin_cannot_be_launched, twins_were_made, NULL),
    TWINS("context-ends", context_ends, twins_showed_the_tables, NULL),
    TWINS("go-before-their-context", twins_go_before_their_context, twins_were_made, NULL),
    {0},
};
