/* The host budget is not lost to spare handles, and the user hears when it stops swaps. */
#include "cases.h"
#include "job.h"

static void spares_serve_another_gpu(void)
{
    job_open();
    CUcontext other = new_context(1);
    CU(cuCtxSetCurrent(gpu.context));
    size_t bytes = 2 * card - card / 8;
    CU(cuMemFree(allocate(bytes)));
    CU(cuCtxSetCurrent(other));
    CHECK(events_latest(allocate(bytes)).spilled > card / 2);
}

static void full_budget_is_reported_once(void)
{
    static const char complaint[] = "host budget is full";
    job_open();
    struct buffer cold = buffer_new(card), hot = buffer_new(card / 4);
    CHECK_EQ(count_messages(complaint), 0);
    AWAIT(count_messages(complaint), buffer_sweep(hot));
    heat_at_length(hot);
    CHECK_EQ(count_messages(complaint), 1);
    CHECK_EQ(in_hbm(hot), 0);
    buffer_retire(hot);
    buffer_retire(cold);
}

const struct test_case budget_cases[] = {
    {.name = "budget/spares-serve-another-gpu",
     .run = spares_serve_another_gpu,
     {"CUDASIM_GPUS=2", "VRAMPOOL_TIERS=host=64M"}},
    {.name = "budget/too-full-to-swap-says-so-once",
     .run = full_budget_is_reported_once,
     {CAPPED_CARD, "VRAMPOOL_TIERS=host=16M"}},
    {0},
};
