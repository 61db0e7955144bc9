/* One table of cases for each file. */
#ifndef INTEGRATION_CASES_H
#define INTEGRATION_CASES_H

#include "runner.h"

extern const struct test_case beside_capture_cases[];
extern const struct test_case binding_cases[];
extern const struct test_case budget_cases[];
extern const struct test_case bytes_cases[];
extern const struct test_case capture_cases[];
extern const struct test_case context_cases[];
extern const struct test_case drain_cases[];
extern const struct test_case dax_cases[];
extern const struct test_case endurance_cases[];
extern const struct test_case fabric_cases[];
extern const struct test_case fabric_trouble_cases[];
extern const struct test_case failure_cases[];
extern const struct test_case fault_cases[];
extern const struct test_case fork_cases[];
extern const struct test_case free_cases[];
extern const struct test_case future_cases[];
extern const struct test_case handover_cases[];
extern const struct test_case heat_cases[];
extern const struct test_case insist_cases[];
extern const struct test_case ipc_cases[];
extern const struct test_case ipc_trouble_cases[];
extern const struct test_case limit_cases[];
extern const struct test_case log_cases[];
extern const struct test_case sample_cases[];
extern const struct test_case status_cases[];
extern const struct test_case api_cases[];
extern const struct test_case manners_cases[];
extern const struct test_case move_cases[];
extern const struct test_case named_pool_cases[];
extern const struct test_case node_cases[];
extern const struct test_case paging_cases[];
extern const struct test_case parking_cases[];
extern const struct test_case parking_store_cases[];
extern const struct test_case parking_race_cases[];
extern const struct test_case parking_early_cases[];
extern const struct test_case peer_cases[];
extern const struct test_case pinning_cases[];
extern const struct test_case placement_cases[];
extern const struct test_case pool_cases[];
extern const struct test_case pool_order_cases[];
extern const struct test_case query_cases[];
extern const struct test_case ranks_budget_cases[];
extern const struct test_case random_cases[];
extern const struct test_case rank_cases[];
extern const struct test_case rdma_cases[];
extern const struct test_case refusal_cases[];
extern const struct test_case room_cases[];
extern const struct test_case route_cases[];
extern const struct test_case shortage_cases[];
extern const struct test_case size_cases[];
extern const struct test_case stack_cases[];
extern const struct test_case learning_cases[];
extern const struct test_case backlog_cases[];
extern const struct test_case spreading_cases[];
extern const struct test_case staged_allocator_cases[];
extern const struct test_case staging_cases[];
extern const struct test_case staging_trouble_cases[];
extern const struct test_case stall_cases[];
extern const struct test_case stress_cases[];
extern const struct test_case table_cases[];
extern const struct test_case teardown_cases[];
extern const struct test_case tuning_cases[];
extern const struct test_case twin_bar_cases[];
extern const struct test_case twin_cases[];
extern const struct test_case vmm_cases[];
extern const struct test_case vmm_failure_cases[];
extern const struct test_case vmm_sharing_cases[];

/* Takes tables up to a null one. */
const struct test_case *cases_on_managed(const struct test_case *const *tables);

#endif
