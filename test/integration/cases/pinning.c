/* The sampler pins host memory ahead of a load, and gives way to all else. */
#include "cases.h"
#include "holdings.h"
#include "job.h"

/* The sampler has 32 chunks to pin, of 5 ms each. A busy machine may keep us away for all of that.
 */
static bool frees_while_memory_is_pinned(void)
{
    CUdeviceptr spilled[2], small;
    size_t before = holdings_now().driver.memories;
    CU(cuMemAlloc(&small, 32 * MIB));
    for (size_t i = 0; i < 2; i++)
        CU(cuMemAlloc(&spilled[i], 1024 * MIB));
    AWAIT(holdings_now().driver.memories > before + 1 + 64, sleep_ms(1));
    CU(cuMemFree(small));
    bool was_under_way = holdings_now().driver.memories < before + 96;
    for (size_t i = 0; i < 2; i++)
        CU(cuMemFree(spilled[i]));
    AWAIT(holdings_now().driver.memories <= before, sleep_ms(10));
    return was_under_way;
}

static CUdeviceptr fill_large_card(CUdevice device)
{
    job_needs_simulator("counts the driver's handles");
    CU(cuInit(0)); /* job_open is for small cards, whose chunks are soon pinned */
    CU(cuDevicePrimaryCtxRetain(&gpu.context, device));
    CU(cuCtxSetCurrent(gpu.context));
    CUdeviceptr resident;
    CU(cuDeviceTotalMem(&card, gpu.device));
    CU(cuMemAlloc(&resident, card));
    idle_at_length();
    return resident;
}

static void pinning_gives_way(void)
{
    CUdeviceptr resident = fill_large_card(0);
    CHECK(frees_while_memory_is_pinned() || frees_while_memory_is_pinned());
    CU(cuMemFree(resident));
}

/* The next allocation will have that room. A busy machine may keep us away until all 32 are pinned.
 */
static bool free_stops_pinning(void)
{
    CUdeviceptr resident = fill_large_card(0), spilled[2];
    /* An earlier try's spares would meet this one's order. */
    AWAIT(holdings_now().driver.memories <= card / (32 * MIB), sleep_ms(10));
    for (size_t i = 0; i < 2; i++)
        CU(cuMemAlloc(&spilled[i], 1024 * MIB));
    size_t host = holdings_now().driver.memories - card / (32 * MIB);
    AWAIT(holdings_now().driver.memories > host + card / (32 * MIB), sleep_ms(1));
    CU(cuMemFree(resident));
    sleep_ms(200);
    bool has_stopped = holdings_now().driver.memories < host + 16;
    for (size_t i = 0; i < 2; i++)
        CU(cuMemFree(spilled[i]));
    return has_stopped;
}

static void pinning_stops_at_a_free(void)
{
    CHECK(free_stops_pinning() || free_stops_pinning() || free_stops_pinning());
}

static size_t handles_before_exit;

static void check_little_was_pinned(void)
{
    CHECK(holdings_now().driver.memories < handles_before_exit + 24);
}

/* That handler runs after the library's, which would wait for all 32 chunks. */
static void pinning_stops_at_exit(void)
{
    atexit(check_little_was_pinned);
    fill_large_card(0);
    CUdeviceptr spilled;
    size_t before = holdings_now().driver.memories;
    for (size_t i = 0; i < 2; i++)
        CU(cuMemAlloc(&spilled, 1024 * MIB));
    AWAIT(holdings_now().driver.memories > before + 64, sleep_ms(1));
    handles_before_exit = holdings_now().driver.memories;
}

/* The budget is 4 GiB. A chunk that is being pinned ahead is charged to it, and is not yet spare.
 */
static void pinning_leaves_the_whole_budget(void)
{
    CUdeviceptr resident = fill_large_card(0), spilled[3];
    size_t before = holdings_now().driver.memories;
    for (size_t i = 0; i < 2; i++)
        CU(cuMemAlloc(&spilled[i], 512 * MIB));
    AWAIT(holdings_now().driver.memories > before + 32, sleep_ms(1));
    CU(cuMemAlloc(&spilled[2], 3072 * MIB));
    for (size_t i = 0; i < 3; i++)
        CU(cuMemFree(spilled[i]));
    CU(cuMemFree(resident));
}

/* The budget is 4 GiB, and the first GPU has 512 MiB to pin ahead. */
static void pinning_leaves_the_budget_to_another_gpu(void)
{
    CUdeviceptr held[6] = {fill_large_card(1)};
    CUcontext other = gpu.context;
    held[1] = fill_large_card(0);
    size_t before = holdings_now().driver.memories;
    for (size_t i = 2; i < 5; i++)
        CU(cuMemAlloc(&held[i], 256 * MIB));
    AWAIT(holdings_now().driver.memories > before + 24 + 2, sleep_ms(1));
    CU(cuCtxSetCurrent(other));
    CU(cuMemAlloc(&held[5], 2900 * MIB));
    for (size_t i = 0; i < 6; i++)
        CU(cuMemFree(held[i]));
}

#define PINNING(title, function, ...)                                                              \
    {                                                                                              \
        .name = "pinning/" title, .run = function,                                                 \
        .env = {MAPPED_ONLY, REAL_TIME, "CUDASIM_HBM=16G", "VRAMPOOL_HBM=8G", __VA_ARGS__},        \
    }

const struct test_case pinning_cases[] = {
    PINNING("gives-way", pinning_gives_way, "VRAMPOOL_TIERS=host=16G"),
    PINNING("stops-at-a-free", pinning_stops_at_a_free, "VRAMPOOL_TIERS=host=16G"),
    PINNING("stops-at-exit", pinning_stops_at_exit, "VRAMPOOL_TIERS=host=16G"),
    PINNING("leaves-the-whole-budget", pinning_leaves_the_whole_budget, "VRAMPOOL_TIERS=host=4G"),
    PINNING("leaves-the-budget-to-another-gpu", pinning_leaves_the_budget_to_another_gpu,
            "VRAMPOOL_TIERS=host=4G", "CUDASIM_GPUS=2"),
    {0},
};
