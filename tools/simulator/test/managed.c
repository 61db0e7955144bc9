#include "managed.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

static struct watch watched;

CUmemLocation location_of(int device)
{
    return (CUmemLocation){device == CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
                           device};
}

CUdeviceptr managed(size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    return address;
}

void prefetch(CUdeviceptr address, size_t bytes, int device)
{
    OK(cuMemPrefetchAsync(address, bytes, location_of(device), 0, stream));
    OK(cuStreamSynchronize(stream));
}

void *pages(size_t bytes)
{
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(start, MAP_FAILED);
    return start;
}

uint32_t uvm_descriptor(int nth)
{
    for (uint32_t fd = 0; fd < 256; fd++) {
        char path[32];
        char target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%u", fd);
        if (readlink(path, target, sizeof target - 1) > 0 &&
            strcmp(target, "/dev/nvidia-uvm") == 0 && nth-- == 0)
            return fd;
    }
    return (uint32_t)-1;
}

union init init_request(const struct watch *watch)
{
    union init init = {
        .fields = {(uintptr_t)watch->queue, watch->entries, (uintptr_t)watch->control}};
    init.words[10] = init.words[12] = init.words[13] = 1;
    init.words[11] = uvm_descriptor(0);
    return init;
}

struct watch watch_new(uint32_t entries)
{
    struct watch watch = {open(TOOLS_DEVICE, O_RDWR | O_CLOEXEC), entries,
                          pages((entries + 1UL) * ENTRY_BYTES(2)), pages(sizeof *watch.control)};
    cr_assert_geq(watch.fd, 0);
    return watch;
}

uint32_t watch_mask(const struct watch *watch, unsigned long request, uint64_t mask)
{
    struct mask_request parameters = {mask, 1};
    cr_assert_eq(ioctl(watch->fd, request, &parameters), 0);
    return parameters.status;
}

struct watch watch_start(uint32_t entries)
{
    struct watch watch = watch_new(entries);
    union init init = init_request(&watch);
    cr_assert_eq(ioctl(watch.fd, REQUEST_INIT_TRACKER, &init), 0);
    cr_assert_eq(entries ? watch_mask(&watch, REQUEST_ENABLE_EVENTS, 0x7ffe)
                         : watch_mask(&watch, REQUEST_ENABLE_COUNTERS, 0x3ff),
                 STATUS_OK);
    return watch;
}

void open_watched(int blocks)
{
    char size[16];
    snprintf(size, sizeof size, "%dM", 2 * (blocks + 1));
    setenv("CUDASIM_HBM", size, 1);
    open_card();
    sum(0, 0, 1);
    watched = watch_start(1 << 16);
}

static void add_migration(struct seen *seen, struct migration_entry migration)
{
    seen->in += migration.from == 0 ? migration.bytes : 0;
    seen->out += migration.to == 0 ? migration.bytes : 0;
    seen->prefetched += migration.cause == MIGRATION_PREFETCH ? migration.bytes : 0;
    if (migration.cause != MIGRATION_EVICTION)
        return;
    if (!seen->evicted)
        seen->first_evicted = migration.address;
    seen->evicted += migration.bytes;
}

struct seen seen(void)
{
    OK(cuStreamSynchronize(stream));
    struct control *control = watched.control;
    struct seen seen = {0};
    for (uint32_t i = control->get_behind; i != control->put_behind;
         i = (i + 1) % watched.entries) {
        union any_entry entry;
        memcpy(&entry, watched.queue + (size_t)i * ENTRY_BYTES(1), ENTRY_BYTES(1));
        seen.faults += entry.bytes[0] == EVENT_GPU_FAULT;
        seen.cpu_faults += entry.bytes[0] == EVENT_CPU_FAULT;
        if (entry.bytes[0] == EVENT_MIGRATION)
            add_migration(&seen, entry.migration);
        if (entry.bytes[0] == EVENT_REMOTE_MAP)
            *(entry.remote_map.cause == MAP_THRASHING ? &seen.pinned : &seen.mapped) +=
                entry.remote_map.bytes;
    }
    control->get_ahead = control->get_behind = control->put_behind;
    return seen;
}
