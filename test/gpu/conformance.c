/* Asks the same questions of the simulator and of a card. It runs with no preload. */
#include "probe.h"

int main(int argc, char **argv)
{
    /* Cases that must run alone come last, so that --jobs can overlap all the others. */
    static const struct test_case *const tables[] = {
        kernel_cases,     copy_cases,    graph_cases, capture_cases, pointer_cases,
        allocation_cases, mapping_cases, uvm_cases,   handle_cases,  wait_cases,
        cost_cases,       rate_cases,    NULL,
    };
    return test_main(&(struct test_suite){.name = "conformance", .tables = tables}, argc, argv);
}
