/* What bars a graph from having a twin, and what only looks as if it might. */
#include "cases.h"
#include "future.h"
#include "graph.h"
#include "holdings.h"
#include "marking.h"

#include <dlfcn.h>

static void no_twins(void)
{
    CHECK_EQ(events_counter("twins"), 0);
}

static void keep_replaying(void)
{
    route_for(0.5);
    check_marks(1, 2, 3);
}

static void replay_at_length(unsigned long long flags)
{
    CU(cuGraphInstantiate(&picking.graph, marking.source, flags));
    keep_replaying();
}

static void plain_graph(void)
{
    open_marking();
    replay_at_length(0);
}

static void has_an_event_node(void)
{
    CUevent event;
    open_marking();
    CU(cuEventCreate(&event, 0));
    CU(cuGraphAddEventRecordNode(&(CUgraphNode){NULL}, marking.source, marking.nodes, 1, event));
    replay_at_length(0);
}

static void kernels_may_change_it(void)
{
    open_marking();
    CU(cuGraphKernelNodeSetAttribute(
        marking.nodes[NODES + 2], CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE,
        &(CUkernelNodeAttrValue){.deviceUpdatableKernelNode = {1, NULL}}));
    replay_at_length(0);
}

static void kernels_may_launch_it(void)
{
    open_marking();
    replay_at_length(CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH);
}

/* The first of each pair might spin until the second has run. */
static void all_kernels_overlap(void)
{
    open_marking();
    let_overlap(1, 4, CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER);
    let_overlap(2, 7, CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER);
    let_overlap(5, 8, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    replay_at_length(0);
}

static void module_is_unloaded(void)
{
    instantiate_marking();
    CU(cuModuleUnload(gpu.module));
    keep_replaying();
}

/* As Triton does whenever a kernel is collected. */
static void another_module_is_unloaded(void)
{
    CUmodule module;
    instantiate_marking();
    CU(cuModuleLoadData(&module, gpu_kernels_ptx));
    CU(cuModuleUnload(module));
    route_until_fast();
}

static void clusters_change(void)
{
    instantiate_marking();
    CU(cuFuncSetAttribute(gpu.fill, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 1));
    keep_replaying();
}

/* As many kernels' launchers do each time. */
static void shared_memory_is_set(void)
{
    instantiate_marking();
    CU(cuFuncSetAttribute(gpu.fill, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 0));
    route_until_fast();
}

static void second_context(void)
{
    instantiate_marking();
    CU(cuDevicePrimaryCtxRetain(&(CUcontext){NULL}, 1));
    keep_replaying();
}

static void use_the_future_driver(void)
{
    job_needs_simulator("needs a driver with a new entry point");
    restart_with("LD_LIBRARY_PATH", test_sibling_path("future"));
}

/* Its calls go straight to the driver. */
static void unknown_import(void)
{
    use_the_future_driver();
    instantiate_marking();
    open_library(test_sibling_path("future/libfuture_plugin.so"), RTLD_LOCAL);
    keep_replaying();
}

static void unload_kernels(void)
{
    CU(cuModuleUnload(gpu.module));
}

static void tool_calls_back(void)
{
    use_the_future_driver();
    instantiate_marking();
    *(void (**)(void))need_symbol(RTLD_DEFAULT, "future_tool") = unload_kernels;
    CU(cuGraphUpload(picking.graph, main_stream));
    keep_replaying();
}

static void unknown_call(void)
{
    use_the_future_driver();
    open_marking();
    __typeof__(&cuFutureLaunch) call = dlsym(RTLD_DEFAULT, FUTURE_NAME);
    call(FUTURE_ARGUMENTS, (double[FUTURE_VALUES]){0});
    replay_at_length(0);
}

static void job_fits(void)
{
    picking_open();
    struct buffer buffer = buffer_new(card / 2);
    capture_begin(main_stream);
    gpu_sum(buffer.at, words_of(buffer), 1, picking.sum, main_stream);
    CU(cuStreamEndCapture(main_stream, &marking.source));
    uint64_t before = holdings_now().driver.objects;
    CU(NATIVE(cuGraphInstantiate)(&(CUgraphExec){NULL}, marking.source, 0));
    uint64_t native = holdings_now().driver.objects - before;
    CU(cuGraphInstantiate(&picking.graph, marking.source, 0));
    CHECK_EQ(holdings_now().driver.objects - before, 2 * native);
}

const struct test_case twin_bar_cases[] = {
    TWINS("another-module-is-unloaded", another_module_is_unloaded, twins_showed_the_tables, NULL),
    TWINS("shared-memory-is-set", shared_memory_is_set, twins_showed_the_tables, NULL),
    TWINS("not-if-all-kernels-overlap", all_kernels_overlap, no_twins, NULL),
    TWINS("not-after-an-unload", module_is_unloaded, no_twins, NULL),
    TWINS("not-after-a-tool-unloads", tool_calls_back, no_twins, NULL),
    TWINS("not-after-clusters-change", clusters_change, no_twins, NULL),
    TWINS("not-beside-a-second-context", second_context, no_twins, "CUDASIM_GPUS=2"),
    TWINS("not-beside-an-unknown-import", unknown_import, no_twins, NULL),
    TWINS("not-with-an-event-node", has_an_event_node, no_twins, NULL),
    TWINS("not-if-kernels-may-change-it", kernels_may_change_it, no_twins, NULL),
    TWINS("not-if-kernels-may-launch-it", kernels_may_launch_it, no_twins, NULL),
    TWINS("not-after-an-unknown-call", unknown_call, no_twins, NULL),
    TWINS("not-with-tables-off", plain_graph, no_twins, "VRAMPOOL_TABLES=never"),
    TWINS("no-copy-while-it-fits", job_fits, no_twins, NULL),
    {0},
};
