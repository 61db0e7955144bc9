/* Launches of kernels and graphs, and the graphs' making. */
#include "hooks/call.h"
#include "sampler/graphs.h"
#include "sampler/signals.h"

static inline CUresult finish_launch(const struct call *call, struct seat *seat, enum tally tally,
                                     struct signal *signal, CUstream stream)
{
    CUresult result = call_forward(call);
    if (signal)
        signals_end(signal, stream, !result);
    if (!result)
        gate_count(seat, tally);
    gate_leave(seat);
    return result;
}

static inline CUresult launch(const struct call *call, struct kernel_call kernel, CUstream stream)
{
    struct seat *seat = gate_enter();
    struct signal *signal = NULL;
    if (signals_are_wanted()) {
        stream = call_stream(call, stream);
        signal = signals_begin_kernel(&kernel, stream);
    }
    return finish_launch(call, seat, TALLY_KERNELS, signal, stream);
}

CUresult hook_launch(const struct call *call)
{
    struct kernel_call kernel = {ARG(call, 0, CUfunction), ARG(call, 9, void **),
                                 ARG(call, 10, void **)};
    return launch(call, kernel, ARG(call, 8, CUstream));
}

CUresult hook_launch_cooperative(const struct call *call)
{
    struct kernel_call kernel = {ARG(call, 0, CUfunction), ARG(call, 9, void **), NULL};
    return launch(call, kernel, ARG(call, 8, CUstream));
}

CUresult hook_launch_ex(const struct call *call)
{
    const CUlaunchConfig *config = ARG(call, 0, const CUlaunchConfig *);
    struct kernel_call kernel = {ARG(call, 1, CUfunction), ARG(call, 2, void **),
                                 ARG(call, 3, void **)};
    return config ? launch(call, kernel, config->hStream) : call_forward(call);
}

CUresult hook_graph_launch(const struct call *call)
{
    CUstream stream = call_stream(call, ARG(call, 1, CUstream));
    struct seat *seat = gate_enter();
    struct signal *signal =
        signals_are_wanted() ? signals_begin_graph(ARG(call, 0, CUgraphExec), stream) : NULL;
    return finish_launch(call, seat, TALLY_GRAPHS, signal, stream);
}

CUresult hook_graph_instantiate(const struct call *call)
{
    CUresult result = call_through_gate(call);
    if (!result)
        graphs_set(*ARG(call, 0, CUgraphExec *), ARG(call, 1, CUgraph));
    return result;
}

CUresult hook_graph_update(const struct call *call)
{
    CUresult result = call_through_gate(call);
    if (!result)
        graphs_set(ARG(call, 0, CUgraphExec), ARG(call, 1, CUgraph));
    return result;
}

CUresult hook_graph_set_kernel(const struct call *call)
{
    CUresult result = call_through_gate(call);
    if (result)
        return result;
    /* The first version's structure ends before `kern`, but must have a `func`. */
    const CUDA_KERNEL_NODE_PARAMS *node = ARG(call, 2, const CUDA_KERNEL_NODE_PARAMS *);
    struct kernel_call kernel = {node->func ? node->func : (CUfunction)node->kern,
                                 node->kernelParams, node->extra};
    graphs_set_node(ARG(call, 0, CUgraphExec), ARG(call, 1, CUgraphNode), &kernel);
    return result;
}

CUresult hook_graph_destroy(const struct call *call)
{
    graphs_forget(ARG(call, 0, CUgraphExec));
    return call_forward(call);
}
