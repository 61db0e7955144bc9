/* Black-box tests of the preload under a working driver: the simulator or a card. */
#include "cases.h"
#include "job.h"

int main(int argc, char **argv)
{
    /* The slowest come first, so that parallel runs end together. */
    static const struct test_case *tables[] = {
        // clang-format off
        bytes_cases,
        stress_cases,
        stack_cases,
        failure_cases,
        shortage_cases,
        endurance_cases,
        random_cases,
        drain_cases,
        named_pool_cases,
        handover_cases,
        parking_cases,
        parking_store_cases,
        parking_race_cases,
        parking_early_cases,
        move_cases,
        capture_cases,
        stall_cases,
        fabric_trouble_cases,
        fabric_cases,
        manners_cases,
        teardown_cases,
        ipc_trouble_cases,
        ipc_cases,
        insist_cases,
        rank_cases,
        rdma_cases,
        vmm_cases,
        vmm_failure_cases,
        vmm_sharing_cases,
        binding_cases,
        budget_cases,
        ranks_budget_cases,
        beside_capture_cases,
        context_cases,
        fork_cases,
        log_cases,
        sample_cases,
        status_cases,
        api_cases,
        free_cases,
        query_cases,
        peer_cases,
        node_cases,
        dax_cases,
        placement_cases,
        route_cases,
        future_cases,
        refusal_cases,
        limit_cases,
        heat_cases,
        staging_cases,
        staging_trouble_cases,
        learning_cases,
        backlog_cases,
        spreading_cases,
        staged_allocator_cases,
        tuning_cases,
        fault_cases,
        table_cases,
        twin_cases,
        twin_bar_cases,
        paging_cases,
        pool_cases,
        pool_order_cases,
        room_cases,
        size_cases,
        NULL,
        NULL,
        // clang-format on
    };
    static const struct test_suite suite = {"integration", tables, job_prepare, job_verify};
    tables[TEST_COUNT(tables) - 2] = cases_on_managed(tables);
    job_detect_driver();
    return test_main(&suite, argc, argv);
}
