#include "../profile.h"
#include "support.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define BYTES (256 * MIB)

static void expect_near(double seconds, double wanted)
{
    cr_assert_float_eq(seconds, wanted, wanted / 50, "%g s, not %g s", seconds, wanted);
}

static void on_another_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, run, argument), 0);
    pthread_join(thread, NULL);
}

Test(clock, a_kernel_pays_by_where_each_byte_is)
{
    open_card();
    CUdeviceptr base = reserve(4 * BYTES);
    back(base, 3 * BYTES, CU_MEM_LOCATION_TYPE_DEVICE);
    back(base + 3 * BYTES, BYTES, CU_MEM_LOCATION_TYPE_HOST);
    CUevent start = record(stream);
    sum(base, 4 * BYTES, 5);
    expect_near(seconds_since(start, stream),
                5 * (3 * BYTES / HBM_RATE + BYTES / KERNEL_LINK_IN_RATE));
}

/* Reads as much from the next card as from the host. */
static void expect_links(const char *variable, const char *value, double peer, double host)
{
    setenv("CUDASIM_GPUS", "2", 1);
    setenv(variable, value, 1);
    open_card();
    CUdeviceptr base = reserve(2 * BYTES);
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp wanted = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READ};
    OK(cuMemCreate(&handle, BYTES, &wanted, 0));
    OK(cuMemMap(base, BYTES, 0, handle, 0));
    OK(cuMemSetAccess(base, BYTES, &access, 1));
    back(base + BYTES, BYTES, CU_MEM_LOCATION_TYPE_HOST);
    CUevent start = record(stream);
    sum(base, 2 * BYTES, 5);
    expect_near(seconds_since(start, stream), 5 * (BYTES / peer + BYTES / host));
}

Test(clock, a_server_has_nvlink_4)
{
    expect_links("CUDASIM_PROFILE", "h100x8", NVLINK4_RATE, KERNEL_LINK_IN_RATE);
}

Test(clock, a_rack_has_nvlink_5_and_c2c)
{
    expect_links("CUDASIM_PROFILE", "nvl72", NVLINK5_RATE, C2C_RATE);
}

Test(clock, a_peer_may_be_on_pcie)
{
    expect_links("CUDASIM_TOPOLOGY", "pcie", PCIE_PEER_RATE, KERNEL_LINK_IN_RATE);
}

static double time_two_copies(bool opposite, size_t pieces)
{
    open_card();
    CUdeviceptr device = allocate(2 * BYTES);
    CUdeviceptr host = backed(2 * BYTES, CU_MEM_LOCATION_TYPE_HOST);
    CUstream other = new_stream();
    CUevent start = record(stream);
    for (size_t i = 0; i < pieces; i++) {
        OK(cuMemcpyAsync(device, host, BYTES / pieces, stream));
        OK(cuMemcpyAsync((opposite ? host : device) + BYTES, (opposite ? device : host) + BYTES,
                         BYTES / pieces, other));
    }
    OK(cuStreamWaitEvent(stream, record(other), 0));
    return seconds_since(start, stream);
}

Test(clock, opposite_copies_are_duplex)
{
    expect_near(time_two_copies(true, 1), BYTES / COPY_DUPLEX_RATE);
}

Test(clock, runs_of_opposite_copies_are_duplex)
{
    expect_near(time_two_copies(true, 8), BYTES / COPY_DUPLEX_RATE);
}

Test(clock, copies_in_one_direction_share_the_link)
{
    expect_near(time_two_copies(false, 1), 2 * BYTES / COPY_LINK_RATE);
}

static void *pin_and_poll(void *unused)
{
    OK(cuCtxSetCurrent(context));
    backed(GIB, CU_MEM_LOCATION_TYPE_HOST);
    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuCtxRecordEvent(context, event));
    while (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
        continue;
    return unused;
}

Test(clock, another_thread_pays_for_its_own_calls)
{
    open_card();
    CUdeviceptr host = backed(BYTES, CU_MEM_LOCATION_TYPE_HOST);
    CUevent start = record(stream);
    launch("fill", host, BYTES, 0, stream);
    on_another_thread(pin_and_poll, NULL);
    OK(cuCtxSynchronize());
    expect_near(seconds_since(start, stream), BYTES / KERNEL_LINK_OUT_RATE);
}

static void *pin_and_record(void *event)
{
    OK(cuCtxSetCurrent(context));
    void *pinned;
    OK(cuMemHostAlloc(&pinned, BYTES, 0));
    OK(cuEventRecord(event, new_stream()));
    return NULL;
}

Test(clock, a_thread_cannot_use_an_event_before_another_has_recorded_it)
{
    open_card();
    CUevent start = record(stream), handed = record(stream);
    on_another_thread(pin_and_record, handed);
    OK(cuStreamWaitEvent(new_stream(), handed, 0));
    expect_near(seconds_since(start, stream), PIN_COST.per_mib * 1e-6 * BYTES / MIB);
}

static void *move_to_host(void *address)
{
    OK(cuMemUnmap((uintptr_t)address, BYTES));
    back((uintptr_t)address, BYTES, CU_MEM_LOCATION_TYPE_HOST);
    return NULL;
}

Test(clock, work_starts_after_a_remap)
{
    open_card();
    CUdeviceptr address = backed(BYTES, CU_MEM_LOCATION_TYPE_DEVICE);
    CUevent start = record(stream);
    on_another_thread(move_to_host, (void *)address);
    double per_mib = CREATE_COST(true).per_mib + SET_ACCESS_COST(true).per_mib;
    expect_near(seconds_since(start, stream), per_mib * 1e-6 * BYTES / MIB);
}

static double wall_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The rest beforehand must not be saved up. */
static void expect_real_time(void (*await)(CUevent end))
{
    setenv("CUDASIM_REAL_TIME", "1", 1);
    open_card();
    CUdeviceptr host = backed(BYTES, CU_MEM_LOCATION_TYPE_HOST);
    usleep(200000);
    double began = wall_seconds(), wanted = 30.0 * BYTES / KERNEL_LINK_OUT_RATE;
    CUevent start = record(stream);
    for (int i = 0; i < 30; i++)
        launch("fill", host, BYTES, 0, stream);
    await(record(stream));
    cr_assert_gt(wall_seconds() - began, 0.9 * wanted);
    expect_near(seconds_since(start, stream), wanted);
}

static void wait_for(CUevent end)
{
    OK(cuEventSynchronize(end));
}

static void poll_for(CUevent end)
{
    while (cuEventQuery(end) == CUDA_ERROR_NOT_READY)
        usleep(100);
}

Test(clock, in_real_time_a_wait_lasts_as_long_as_the_work)
{
    expect_real_time(wait_for);
}

Test(clock, in_real_time_polls_do_not_hurry_the_work)
{
    expect_real_time(poll_for);
}

Test(clock, in_real_time_what_was_waited_for_is_seen_to_be_done)
{
    setenv("CUDASIM_REAL_TIME", "1", 1);
    open_card();
    CUdeviceptr host = backed(2 * CHUNK, CU_MEM_LOCATION_TYPE_HOST);
    for (int i = 0; i < 500; i++) {
        launch("fill", host, 2 * CHUNK, 0, stream);
        CUevent end = record(stream);
        wait_for(end);
        OK(cuEventQuery(end));
    }
}
