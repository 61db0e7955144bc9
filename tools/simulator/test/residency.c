/* Where managed pages go, as the tools device tells it. */
#include "managed.h"

#include <criterion/redirect.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* One for each page of a block, and a duplicate. */
#define BLOCK_FAULTS (BLOCK / PAGE + 1)

#define SEES(...) expect_seen(__LINE__, (struct seen){__VA_ARGS__})
#define SEES_NOTHING() SEES(0)

static void expect_seen(int line, struct seen wanted)
{
    struct seen got = seen();
    cr_assert(memcmp(&got, &wanted, sizeof got) == 0,
              "line %d: faults %zu, of the CPU %zu; in %zu, out %zu, prefetched %zu, evicted %zu "
              "from %#llx, mapped %zu, pinned %zu",
              line, got.faults, got.cpu_faults, got.in, got.out, got.prefetched, got.evicted,
              got.first_evicted, got.mapped, got.pinned);
}

static void touch(CUdeviceptr address, size_t bytes)
{
    sum(address, bytes, 1);
}

static CUdeviceptr on_host(size_t bytes)
{
    CUdeviceptr address = managed(bytes);
    prefetch(address, bytes, CPU);
    return address;
}

static volatile uint64_t *word_at(CUdeviceptr address)
{
    return (volatile uint64_t *)(uintptr_t)address;
}

Test(residency, without_advice_a_page_follows_its_user)
{
    open_watched(4);
    CUdeviceptr p = managed(BLOCK);
    launch("fill", p, BLOCK, 7, stream);
    SEES(.faults = BLOCK_FAULTS);
    cr_assert_eq(*word_at(p + 80), 17);
    SEES(.cpu_faults = 1, .out = BLOCK);
    *word_at(p) = 1000;
    SEES_NOTHING();
    cr_assert_eq(sum(p, 16, 1), 1008);
    SEES(.faults = 2, .in = PAGE);
}

Test(residency, the_prefetcher_completes_a_group_that_is_over_half_there)
{
    open_watched(4);
    CUdeviceptr p = on_host(BLOCK);
    touch(p, BLOCK / 2);
    SEES(.faults = 17, .in = BLOCK / 2);
    touch(p + BLOCK / 2, 8);
    SEES(.faults = 2, .in = BLOCK / 2, .prefetched = BLOCK / 2 - PAGE);
}

Test(residency, read_mostly_copies_on_a_read_and_outranks_other_advice)
{
    open_watched(4);
    CUdeviceptr p = managed(BLOCK);
    *word_at(p) = 5;
    ADVISE(p, BLOCK, SET_READ_MOSTLY, 0);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, CPU);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    cr_assert_eq(sum(p, BLOCK, 1), 5);
    cr_assert_eq(*word_at(p), 5);
    SEES(.faults = BLOCK_FAULTS, .cpu_faults = 1, .in = BLOCK);
    *word_at(p) = 6;
    cr_assert_eq(sum(p, BLOCK, 1), 6);
    SEES(.faults = BLOCK_FAULTS, .cpu_faults = 1, .in = BLOCK);
    launch("add", p, BLOCK, 1, stream);
    SEES(.faults = BLOCK_FAULTS);
    cr_assert_eq(*word_at(p), 7);
    SEES(.cpu_faults = 1, .out = BLOCK);
}

Test(residency, unsetting_read_mostly_keeps_the_preferred_copy)
{
    open_watched(4);
    CUdeviceptr p = on_host(BLOCK);
    ADVISE(p, BLOCK, SET_READ_MOSTLY, 0);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, CPU);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    prefetch(p, BLOCK, 0);
    SEES(.in = BLOCK);
    ADVISE(p, BLOCK, UNSET_READ_MOSTLY, 0);
    SEES(.mapped = BLOCK);
}

Test(residency, a_preferred_card_outranks_accessed_by)
{
    open_watched(4);
    CUdeviceptr p = on_host(BLOCK);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, 0);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    SEES_NOTHING();
    touch(p, BLOCK);
    SEES(.faults = BLOCK_FAULTS, .in = BLOCK);
}

Test(residency, an_untouched_block_faults_once_and_is_made_where_it_is_preferred)
{
    open_watched(4);
    CUdeviceptr p = managed(BLOCK);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, CPU);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    touch(p, 8);
    SEES(.faults = 2, .mapped = BLOCK);
    touch(p, BLOCK);
    SEES_NOTHING();
}

Test(residency, accessed_by_leaves_a_page_where_it_is_though_the_host_is_preferred)
{
    setenv("CUDASIM_GPUS", "2", 1);
    open_watched(4);
    CUdeviceptr p = managed(2 * BLOCK);
    prefetch(p, 2 * BLOCK, 1);
    ADVISE(p, 2 * BLOCK, SET_PREFERRED_LOCATION, CPU);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    touch(p, BLOCK);
    SEES(.mapped = BLOCK);
    touch(p + BLOCK, BLOCK);
    SEES(.faults = BLOCK_FAULTS, .out = BLOCK, .mapped = BLOCK);
}

static void rearm(CUdeviceptr p, size_t bytes)
{
    ADVISE(p, bytes, SET_PREFERRED_LOCATION, 0);
    ADVISE(p, bytes, SET_PREFERRED_LOCATION, CPU);
}

Test(residency, a_remote_mapping_is_silent_until_it_is_rearmed)
{
    open_watched(4);
    CUdeviceptr p = managed(BLOCK);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, CPU);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    touch(p, BLOCK);
    seen();
    rearm(p, BLOCK);
    touch(p, BLOCK);
    SEES(.mapped = BLOCK);
    ADVISE(p, BLOCK, UNSET_ACCESSED_BY, 0);
    touch(p, BLOCK);
    SEES_NOTHING();
    rearm(p, BLOCK);
    touch(p, 8);
    SEES(.faults = 2, .mapped = BLOCK);
    touch(p, BLOCK);
    SEES_NOTHING();
}

Test(residency, host_pages_that_the_cpu_has_mapped_fault_one_by_one)
{
    open_watched(4);
    CUdeviceptr p = on_host(BLOCK);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, CPU);
    touch(p, PAGE);
    SEES(.faults = PAGE / 4096 + 1, .mapped = PAGE);
}

Test(residency, a_block_that_is_fought_over_is_pinned_on_the_host_for_a_while)
{
    open_watched(4);
    CUdeviceptr p = managed(PAGE);
    for (int i = 0; i < 10; i++) {
        launch("add", p, 8, 1, stream);
        OK(cuStreamSynchronize(stream));
        ++*word_at(p);
    }
    cr_assert_eq(seen().pinned, PAGE);
    cr_assert_eq(sum(p, 8, 1), 20);
    SEES_NOTHING();
    sum(backed(BLOCK, CU_MEM_LOCATION_TYPE_HOST), BLOCK, 4000);
    touch(p, 8);
    SEES(.faults = 2, .in = PAGE);
}

Test(eviction, takes_the_oldest_block_however_hot_or_preferred)
{
    open_watched(2);
    CUdeviceptr p = managed(3 * BLOCK);
    ADVISE(p, BLOCK, SET_PREFERRED_LOCATION, 0);
    ADVISE(p, BLOCK, SET_ACCESSED_BY, 0);
    touch(p, 2 * BLOCK);
    touch(p, BLOCK);
    seen();
    touch(p + 2 * BLOCK, 8);
    SEES(.faults = 2, .out = BLOCK, .evicted = BLOCK, .first_evicted = p);
    touch(p, BLOCK);
    SEES(.faults = BLOCK_FAULTS, .in = BLOCK, .out = BLOCK, .evicted = BLOCK,
         .first_evicted = p + BLOCK);
}

Test(eviction, a_prefetch_of_a_resident_block_puts_it_last)
{
    open_watched(2);
    CUdeviceptr p = managed(3 * BLOCK);
    prefetch(p, 2 * BLOCK, 0);
    prefetch(p, BLOCK, 0);
    prefetch(p + 2 * BLOCK, BLOCK, 0);
    SEES(.out = BLOCK, .evicted = BLOCK, .first_evicted = p + BLOCK);
}

Test(eviction, an_emptied_chunk_stays_held_and_goes_first)
{
    open_watched(2);
    CUdeviceptr p = managed(3 * BLOCK);
    prefetch(p, 2 * BLOCK, 0);
    prefetch(p + BLOCK, BLOCK, CPU);
    cr_assert_eq(free_bytes(), 0);
    prefetch(p + 2 * BLOCK, BLOCK, 0);
    SEES(.out = BLOCK);
    OK(cuMemFree(p));
    cr_assert_eq(free_bytes(), 2 * BLOCK);
}

Test(eviction, with_accessed_by_an_evicted_block_never_comes_back)
{
    open_watched(2);
    CUdeviceptr p = managed(3 * BLOCK);
    ADVISE(p, 3 * BLOCK, SET_ACCESSED_BY, 0);
    prefetch(p, 3 * BLOCK, 0);
    touch(p, 3 * BLOCK);
    SEES(.out = BLOCK, .evicted = BLOCK, .mapped = BLOCK, .first_evicted = p);
}

Test(eviction, a_loop_larger_than_the_card_misses_on_every_pass)
{
    open_watched(4);
    CUdeviceptr p = managed(5 * BLOCK);
    launch("fill", p, 5 * BLOCK, 0, stream);
    seen();
    uint64_t words = 5 * BLOCK / 8;
    cr_assert_eq(sum(p, 5 * BLOCK, 3), words * (words - 1) / 2);
    cr_assert_eq(seen().in, 15 * BLOCK);
}

Test(eviction, ordinary_allocations_push_managed_pages_out, .init = cr_redirect_stderr)
{
    open_watched(4);
    CUdeviceptr p = managed(4 * BLOCK);
    CUdeviceptr refused;
    prefetch(p, 4 * BLOCK, 0);
    GIVES(cuMemAlloc(&refused, 5 * BLOCK), CUDA_ERROR_OUT_OF_MEMORY);
    SEES_NOTHING();
    allocate(3 * BLOCK);
    SEES(.out = 3 * BLOCK, .evicted = 3 * BLOCK, .first_evicted = p);
    backed(BLOCK, CU_MEM_LOCATION_TYPE_DEVICE);
    SEES(.out = BLOCK, .evicted = BLOCK, .first_evicted = p + 3 * BLOCK);
    launch("add", p, 8, 1, stream);
    GIVES(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(eviction, another_process_can_take_what_managed_pages_hold)
{
    setenv("CUDASIM_HBM", "10M", 1);
    pid_t child = fork();
    if (child == 0) {
        CUdeviceptr address;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        raise(SIGSTOP);
        if (!cuInit(0) && !cuCtxCreate(&context, NULL, 0, 0) && !cuMemAlloc(&address, 2 * BLOCK))
            raise(SIGSTOP);
        _exit(1);
    }
    int status;
    waitpid(child, &status, WUNTRACED);
    open_watched(4);
    CUdeviceptr p = managed(5 * BLOCK);
    prefetch(p, 4 * BLOCK, 0);
    kill(child, SIGCONT);
    waitpid(child, &status, WUNTRACED);
    cr_assert(WIFSTOPPED(status));
    prefetch(p + 4 * BLOCK, BLOCK, 0);
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    SEES(.out = 3 * BLOCK, .evicted = 3 * BLOCK, .first_evicted = p);
}

static void increment(void *word)
{
    ++*(uint64_t *)word;
}

Test(cpu, host_functions_and_the_drivers_own_results_reach_managed_memory)
{
    open_card();
    CUdeviceptr p = managed(2 * BLOCK);
    launch("fill", p, 2 * BLOCK, 1, stream);
    OK(cuLaunchHostFunc(stream, increment, (void *)word_at(p)));
    cr_assert_eq(sum(p, 8, 1), 2);
    OK(cuDeviceTotalMem((size_t *)word_at(p + BLOCK), 0));
    cr_assert_eq(sum(p + BLOCK, 8, 1), GIB);
}

Test(refusals, stream_memory_operations_and_ranges_that_overrun)
{
    open_card();
    CUdeviceptr p = managed(BLOCK + 8);
    GIVES(cuStreamWriteValue32(stream, p, 1, 0), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemPrefetchAsync(p, BLOCK + 9, location_of(0), 0, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemPrefetchAsync(p, 0, location_of(0), 0, stream), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemPrefetchAsync(p, 8, location_of(1), 0, stream), CUDA_ERROR_INVALID_DEVICE);
    prefetch(p, BLOCK + 8, 0);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    cr_assert_eq(free_bytes(), GIB);
}

Test(cpu, a_stray_access_still_crashes, .signal = SIGSEGV)
{
    open_card();
    managed(BLOCK);
    *word_at(allocate(BLOCK)) = 1;
}

Test(wsl, there_is_no_paging_and_no_tools_device)
{
    setenv("CUDASIM_CONCURRENT_MANAGED", "0", 1);
    open_card();
    int concurrent;
    OK(cuDeviceGetAttribute(&concurrent, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0));
    cr_assert_eq(concurrent, 0);
    CUdeviceptr p = managed(BLOCK);
    GIVES(cuMemPrefetchAsync(p, BLOCK, location_of(0), 0, stream), CUDA_ERROR_INVALID_DEVICE);
    GIVES(cuMemAdvise(p, BLOCK, CU_MEM_ADVISE_SET_ACCESSED_BY, location_of(0)),
          CUDA_ERROR_INVALID_DEVICE);
    *word_at(p) = 3;
    cr_assert_eq(sum(p, BLOCK, 1), 3);
    cr_assert_eq(free_bytes(), GIB - BLOCK);
    cr_assert_eq(uvm_descriptor(0), (uint32_t)-1);
}
