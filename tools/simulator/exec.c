/* Executable graphs. A launch queues the nodes one after another in its stream. */
#include "capture.h"
#include "module.h"
#include "pool.h"
#include "transfer.h"

struct CUgraphExec_st {
    struct object object;
    CUgraph graph;
    uint64_t flags;
    struct op *last; /* launches of one executable graph do not overlap */
};

static CUresult check_exec(CUgraphExec exec)
{
    REQUIRE(object_is(exec, OBJECT_EXEC));
    return CUDA_SUCCESS;
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, uint64_t flags)
{
    REQUIRE(exec);
    TRY(graph_check_whole(graph));
    struct nodes order = graph_order(graph);
    free(order.items);
    REQUIRE(order.count == graph->nodes.count);
    TRY(context_take_overhead());
    *exec = object_new(OBJECT_EXEC, sizeof **exec, NULL);
    (*exec)->graph = graph_clone(graph);
    (*exec)->flags = flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
    return instantiate(phGraphExec, hGraph, flags);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(instantiateParams);
    CUresult result = instantiate(phGraphExec, hGraph, instantiateParams->flags);
    instantiateParams->hErrNode_out = NULL;
    instantiateParams->result_out =
        result == CUDA_SUCCESS ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_ERROR;
    return result;
}

CUresult cuGraphExecGetFlags(CUgraphExec hGraphExec, cuuint64_t *flags)
{
    API_ENTER(NEED_INIT);
    TRY(check_exec(hGraphExec));
    REQUIRE(flags);
    *flags = hGraphExec->flags;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    API_ENTER(NEED_INIT);
    TRY(check_exec(hGraphExec));
    graph_delete(hGraphExec->graph);
    op_drop(hGraphExec->last);
    object_retire(hGraphExec);
    free(hGraphExec);
    return CUDA_SUCCESS;
}

/* Returns whether a node is a copy that would block: then so does the launch. */
static bool append(CUgraph graph, CUstream stream)
{
    bool blocks = false;
    struct nodes order = graph_order(graph);
    for (size_t i = 0; i < order.count; i++) {
        CUgraphNode node = order.items[i];
        if (node->is_disabled)
            continue;
        queue_append(stream, work_clone(&node->work));
        if (node->event)
            event_record_by_node(node->event, stream);
        blocks |= node->child ? append(node->child, stream) : transfer_blocks(&node->work, ASYNC);
    }
    free(order.items);
    return blocks;
}

static CUresult resolve_for_launch(CUgraphExec exec, CUstream *stream)
{
    TRY(check_exec(exec));
    TRY(stream_resolve(stream));
    return capture_forbid_on(*stream);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    API_ENTER(NEED_INIT);
    TRY(resolve_for_launch(hGraphExec, &hStream));
    TRY(graph_memory_launch(hGraphExec->graph,
                            hGraphExec->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    caller_charge(SUBMIT_COST, 0);
    caller.has_launched = true;
    queue_submit(hStream, (struct work){.kind = WORK_MARKER}, hGraphExec->last);
    bool blocks = append(hGraphExec->graph, hStream);
    op_drop(hGraphExec->last);
    hGraphExec->last = op_hold(hStream->last);
    if (blocks)
        queue_wait(hStream->last);
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
    API_ENTER(NEED_INIT);
    TRY(resolve_for_launch(hGraphExec, &hStream));
    TRY(graph_memory_prepare(hGraphExec->graph));
    queue_submit(hStream, (struct work){.kind = WORK_MARKER}, hGraphExec->last);
    return CUDA_SUCCESS;
}

static bool same_edges(CUgraphNode a, CUgraphNode b)
{
    bool same = a->after.count == b->after.count;
    for (size_t i = 0; same && i < a->after.count; i++)
        same = a->after.items[i]->index == b->after.items[i]->index;
    return same;
}

static CUgraphExecUpdateResult compare(CUgraph old, CUgraph new)
{
    if (old->nodes.count != new->nodes.count)
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    CUgraphExecUpdateResult result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    for (size_t i = 0; i < old->nodes.count && !result; i++) {
        CUgraphNode a = old->nodes.items[i];
        CUgraphNode b = new->nodes.items[i];
        if (!same_edges(a, b))
            result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        else if (node_type(a) != node_type(b))
            result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        else if (a->child)
            result = compare(a->child, b->child);
    }
    return result;
}

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph,
                           CUgraphExecUpdateResultInfo *resultInfo)
{
    API_ENTER(NEED_INIT);
    TRY(check_exec(hGraphExec));
    TRY(graph_check(hGraph));
    REQUIRE(resultInfo);
    CUgraph old = hGraphExec->graph;
    *resultInfo = (CUgraphExecUpdateResultInfo){.result = compare(old, hGraph)};
    if (resultInfo->result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    CUgraph new = graph_clone(hGraph);
    /* The nodes of the graph that was instantiated still name the executable's. */
    for (size_t i = 0; i < new->nodes.count; i++) {
        new->nodes.items[i]->id = old->nodes.items[i]->id;
        new->nodes.items[i]->is_disabled = old->nodes.items[i]->is_disabled;
    }
    hGraphExec->graph = new;
    graph_delete(old);
    return CUDA_SUCCESS;
}

/* Replaces a node of the original graph by the executable's copy of it. */
static CUresult find_node(CUgraphExec exec, CUgraphNode *node, CUgraphNodeType type)
{
    TRY(check_exec(exec));
    TRY(node_check(*node, type));
    struct nodes own = exec->graph->nodes;
    REQUIRE((*node)->index < own.count && own.items[(*node)->index]->id == (*node)->id);
    *node = own.items[(*node)->index];
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    API_ENTER(NEED_INIT);
    TRY(find_node(hGraphExec, &hNode, CU_GRAPH_NODE_TYPE_KERNEL));
    struct work work;
    TRY(launch_plan(nodeParams, NULL, &work));
    node_set_work(hNode, work);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    API_ENTER(NEED_INIT);
    TRY(context_resolve(&ctx));
    TRY(find_node(hGraphExec, &hNode, CU_GRAPH_NODE_TYPE_MEMCPY));
    struct work work;
    TRY(transfer_plan_copy(copyParams, &work));
    node_set_work(hNode, work);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    API_ENTER(NEED_INIT);
    TRY(context_resolve(&ctx));
    TRY(find_node(hGraphExec, &hNode, CU_GRAPH_NODE_TYPE_MEMSET));
    struct work work;
    TRY(transfer_plan_memset(memsetParams, &work));
    node_set_work(hNode, work);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec hGraphExec, CUgraphNode hNode, unsigned isEnabled)
{
    API_ENTER(NEED_INIT);
    REQUIRE(object_is(hNode, OBJECT_NODE));
    CUgraphNodeType type = node_type(hNode);
    REQUIRE(type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
            type == CU_GRAPH_NODE_TYPE_MEMSET);
    TRY(find_node(hGraphExec, &hNode, type));
    hNode->is_disabled = !isEnabled;
    return CUDA_SUCCESS;
}
