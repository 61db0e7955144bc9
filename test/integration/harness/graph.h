/* Stream capture in global mode, which is PyTorch's default and the easiest to ruin. */
#ifndef INTEGRATION_GRAPH_H
#define INTEGRATION_GRAPH_H

#include "gpu.h"

static inline void capture_begin(CUstream stream)
{
    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

/* Destroys the graph, as frameworks do, so that only the executable one names its operands. */
static inline CUgraphExec graph_instantiate(CUgraph graph)
{
    CUgraphExec executable;
    CU(cuGraphInstantiate(&executable, graph, 0));
    CU(cuGraphDestroy(graph));
    return executable;
}

static inline CUgraphExec capture_end(CUstream stream)
{
    CUgraph graph;
    CU(cuStreamEndCapture(stream, &graph));
    return graph_instantiate(graph);
}

/* What an allocator does so that it may allocate and free during a capture. */
static inline void capture_relax_thread(void)
{
    CU(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
}

static inline void capture_restore_thread(void)
{
    CU(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_GLOBAL}));
}

#endif
