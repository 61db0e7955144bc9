#include "marking.h"

#include "graph.h"

struct marking marking;
static CUdeviceptr marks;

CUdeviceptr mark(size_t index)
{
    return marks + index * sizeof(uint64_t);
}

CUgraph capture_marking(uint64_t by_kernel)
{
    CUgraph graph;
    capture_begin(main_stream);
    forward();
    CU(cuMemsetD32Async(mark(0), 1, 1, main_stream));
    CU(cuMemcpyDtoDAsync(mark(1), mark(3), sizeof(uint64_t), main_stream));
    gpu_fill(mark(2), 1, by_kernel, main_stream);
    CU(cuStreamEndCapture(main_stream, &graph));
    return graph;
}

void open_marking(void)
{
    open_experts();
    marks = new_tensor(sizeof(uint64_t[5]));
    gpu_fill(mark(3), 2, 2, main_stream);
    marking.source = capture_marking(3);
    CU(cuGraphGetNodes(marking.source, marking.nodes, &(size_t){TEST_COUNT(marking.nodes)}));
}

void instantiate_marking(void)
{
    open_marking();
    CU(cuGraphInstantiate(&picking.graph, marking.source, 0));
}

void check_marks(uint64_t by_memset, uint64_t by_copy, uint64_t by_kernel)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t seen[3];
        CU(cuMemsetD8Async(marks, 0, sizeof seen, main_stream));
        route();
        CU(cuMemcpyDtoH(seen, marks, sizeof seen));
        CHECK(seen[0] == by_memset && seen[1] == by_copy && seen[2] == by_kernel);
    }
}

void let_overlap(size_t from, size_t to, unsigned char port)
{
    CUgraphEdgeData edge = {port, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CU(cuGraphAddDependencies(marking.source, &marking.nodes[from], &marking.nodes[to], &edge, 1));
}

void twins_were_made(void)
{
    CHECK(events_counter("twins") > 0);
}

void twins_showed_the_tables(void)
{
    twins_were_made();
    tables_were_the_evidence();
}
