/* /dev/nvidia-uvm-tools. Offsets and codes are written out, as a client would have them. */
#include "managed.h"

#include <criterion/parameterized.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct abi {
    int driver;
    uint32_t tail[3]; /* after a request for version 1 */
    int table_status, v2_request, v2_word, v2_drops;
};

static uint64_t field(const void *base, size_t offset, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, (const char *)base + offset, bytes);
    return value;
}

static CUdeviceptr fault_in_a_page(void)
{
    CUdeviceptr p = managed(BLOCK);
    prefetch(p, BLOCK, CPU);
    launch("add", p + PAGE, 8, 1, stream);
    OK(cuStreamSynchronize(stream));
    return p + PAGE;
}

static void check_v2(const struct abi *abi)
{
    struct watch watch = watch_new(4);
    union init init = init_request(&watch);
    init.words[abi->v2_word] = 2;
    cr_assert_eq(ioctl(watch.fd, abi->v2_request, &init), 0);
    cr_assert_eq(watch_mask(&watch, 58, 1 << 2 | 1 << 3), 0);
    CUdeviceptr page = fault_in_a_page();
    fault_in_a_page();
    cr_assert_eq(field(watch.queue, abi->driver == 550 ? 2 : 37, 1), 2);
    cr_assert_eq(field(watch.queue, 2 * 72 + 16, 8), page);
    cr_assert_eq(field(watch.control, abi->v2_drops + 8 * 3, 8), 2);
}

ParameterizedTestParameters(tools, each_driver_has_its_abi)
{
    static struct abi abis[] = {
        {535, {0, 1, 0}, 3, 0, 0, 0},    {545, {0, 1, 0}, 3, 0, 0, 0},
        {550, {0, 1, 1}, 3, 56, 13, 24}, {555, {0, 1, 1}, 3, 56, 13, 16},
        {560, {1, 0, 0}, 3, 56, 12, 16}, {565, {0, 1, 0}, 2, 76, 15, 16},
        {580, {0, 1, 0}, 2, 76, 15, 16}, {595, {0, 1, 0}, 2, 76, 15, 16},
    };
    return cr_make_param_array(struct abi, abis, sizeof abis / sizeof *abis);
}

ParameterizedTest(struct abi *abi, tools, each_driver_has_its_abi)
{
    char driver[16];
    snprintf(driver, sizeof driver, "%d", abi->driver);
    setenv("CUDASIM_UVM_DRIVER", driver, 1);
    open_card();
    struct watch watch = watch_new(64);
    union init init = init_request(&watch);
    cr_assert_eq(ioctl(watch.fd, 56, &init), 0);
    cr_assert_arr_eq(&init.words[12], abi->tail, sizeof abi->tail);
    cr_assert_eq(ioctl(watch.fd, 76, &init), abi->v2_request == 76 ? 0 : -1);

    cr_assert_eq(watch_mask(&watch, 58, 1 << 2 | 1 << 3), 0);
    CUdeviceptr page = fault_in_a_page();
    cr_assert_eq(field(watch.control, 12, 4), 3);
    cr_assert_eq(field(watch.queue, 0, 4), 0x01020203); /* card 1 wrote to an invalid page */
    cr_assert_eq(field(watch.queue, 8, 8), page);
    cr_assert_eq(field(watch.queue, 128, 4), 0x01000202); /* a fault moved it from 0 to 1 */
    cr_assert_eq(field(watch.queue, 128 + 16, 8), PAGE);

    CUuuid table[257];
    CUuuid card;
    union init request = {.fields = {(uintptr_t)table}};
    request.words[2] = request.words[3] = 1 + (abi->driver != 560);
    cr_assert_eq(ioctl((int)uvm_descriptor(0), 64, &request), 0);
    cr_assert_eq(request.words[abi->table_status], 0);
    OK(cuDeviceGetUuid(&card, 0));
    cr_assert_arr_eq(&table[1], &card, sizeof card);
    if (abi->v2_request)
        check_v2(abi);
}

static uint32_t status_with(const struct watch *watch, int word, uint32_t value)
{
    union init init = init_request(watch);
    init.words[word] = value;
    cr_assert_eq(ioctl(watch->fd, 56, &init), 0);
    return init.words[12];
}

Test(tools, bad_requests_get_the_drivers_statuses)
{
    open_card();
    struct watch watch = watch_new(64);
    cr_assert_eq(watch_mask(&watch, 58, 1 << 3), 0x1f);
    cr_assert_eq(status_with(&watch, 11, STDIN_FILENO), 0x1b);
    cr_assert_eq(status_with(&watch, 11, (uint32_t)watch.fd), 0x1b);
    cr_assert_eq(status_with(&watch, 11, uvm_descriptor(1)), 0x16);
    cr_assert_eq(status_with(&watch, 2, 1), 0x1f);
    cr_assert_eq(status_with(&watch, 2, 48), 0x1f);
    cr_assert_eq(status_with(&watch, 0, (uint32_t)(uintptr_t)watch.queue + 64), 0x1e);
    cr_assert_eq(status_with(&watch, 4, (uint32_t)(uintptr_t)watch.control + 8), 0x1e);
    struct watch in_managed = watch;
    in_managed.queue = (uint8_t *)(uintptr_t)managed(BLOCK);
    cr_assert_eq(status_with(&in_managed, 2, 64), 0x1f);
    cr_assert_eq(status_with(&watch, 2, 64), 0);
    cr_assert_eq(status_with(&watch, 2, 64), 0x1f);
    cr_assert_eq(watch_mask(&watch, 58, 1), 0x1f);
    cr_assert_eq(watch_mask(&watch, 58, 1 << 15), 0x1f);
    cr_assert_eq(watch_mask(&watch, 58, 1ULL << 63), 0x1f);
    cr_assert_eq(watch_mask(&watch, 60, 1), 0x1f);
    cr_assert(ioctl(watch.fd, 67, &(uint32_t){0}) == -1 && errno == EINVAL);
}

Test(tools, a_full_queue_drops_the_new_event_and_counts_it)
{
    open_card();
    struct watch watch = watch_start(8);
    CUdeviceptr p = managed(2 * BLOCK);
    sum(p, BLOCK, 1);
    cr_assert_eq(watch.control->put_behind, 7);
    cr_assert_eq(watch.control->dropped[3], 33 - 7);
    cr_assert_eq(field(watch.queue, 8, 8), p);
    watch.control->get_ahead = 7;
    sum(p + BLOCK, 8, 1);
    cr_assert_eq(watch.control->put_behind, 7);
    watch.control->get_behind = 7;
    sum(p + BLOCK + 4 * PAGE, 8, 1);
    cr_assert_eq(watch.control->put_behind, 2);
}

Test(tools, counters_leave_out_duplicates_and_stop_when_disabled_or_closed)
{
    open_card();
    struct watch counters = watch_start(0);
    struct watch closed = watch_start(0);
    cr_assert_eq(close(closed.fd), 0);
    *(volatile char *)(uintptr_t)fault_in_a_page() = 1;
    cr_assert_eq(watch_mask(&counters, 61, 0x3ff), 0);
    fault_in_a_page();
    uint64_t wanted[10] = {PAGE, PAGE, 1, [9] = 1};
    cr_assert_arr_eq(counters.control, wanted, sizeof wanted);
    cr_assert_eq(field(closed.control, 0, 8), 0);
}

Test(tools, faults_come_in_batches_of_256)
{
    open_card();
    struct watch watch = watch_start(512);
    sum(managed(9 * BLOCK), 9 * BLOCK, 1);
    size_t with_duplicates = 256 + 8;
    cr_assert_eq(field(watch.queue, (with_duplicates - 1) * 64 + 32, 4), 1);
    cr_assert_eq(field(watch.queue, with_duplicates * 64, 8), 1ULL << 32 | 0x010104); /* replay */
    cr_assert_eq(field(watch.queue, (with_duplicates + 1) * 64 + 32, 4), 2);
}

static void expect_open_error(const char *state, int error)
{
    setenv("CUDASIM_UVM_TOOLS", state, 1);
    open_card();
    cr_assert(open(TOOLS_DEVICE, O_RDWR | O_CLOEXEC) == -1 && errno == error);
}

Test(tools, the_device_can_be_missing)
{
    expect_open_error("missing", ENOENT);
}

Test(tools, the_device_can_be_denied)
{
    expect_open_error("denied", EACCES);
}

Test(tools, the_device_can_refuse)
{
    setenv("CUDASIM_UVM_TOOLS", "refusing", 1);
    open_card();
    struct watch watch = watch_new(64);
    cr_assert_eq(status_with(&watch, 2, 64), 0x1b);
}

Test(tools, a_corrupt_queue_has_wild_entries_and_indices_but_the_data_is_right)
{
    setenv("CUDASIM_UVM_CORRUPT", "1", 1);
    open_card();
    struct watch watch = watch_start(1024);
    CUdeviceptr p = managed(200 * BLOCK);
    int wild_indices = 0;
    int wild_entries = 0;
    for (size_t i = 0; i < 200; i++) {
        launch("add", p + i * BLOCK, 8, 1, stream);
        OK(cuStreamSynchronize(stream));
        wild_indices += watch.control->put_behind >= watch.entries;
    }
    for (size_t i = 0; i < watch.entries; i++)
        wild_entries += watch.queue[i * 64] > 4;
    cr_assert(wild_indices > 0 && wild_entries > 0);
    cr_assert_eq(sum(p, 200 * BLOCK, 1), 200);
}
