/* One table of cases for each file. */
#ifndef INTEGRATION_CASES_H
#define INTEGRATION_CASES_H

#include "runner.h"

extern const struct test_case bytes_cases[], capture_cases[], context_cases[], fork_cases[],
    free_cases[], future_cases[], heat_cases[], limit_cases[], log_cases[], move_cases[],
    placement_cases[], query_cases[], refusal_cases[], route_cases[], stress_cases[],
    tuning_cases[], fault_cases[], paging_cases[];
extern const struct test_case beside_capture_cases[], binding_cases[], budget_cases[],
    manners_cases[], stall_cases[], teardown_cases[];

/* Takes tables up to a null one. */
const struct test_case *cases_on_managed(const struct test_case *const *tables);

#endif
