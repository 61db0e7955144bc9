/* Following this process's UVM events. The case here enables none, and nothing is managed. */
#include "tracker.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    INIT_EVENT_TRACKER = 56,
    ENABLE_EVENTS = 58,
    FLUSH_EVENTS = 67,
    QUEUE_ENTRIES = 1 << 17,
    MAX_DESCRIPTORS = 8,
};

enum {
    MIGRATION = 2,
    GPU_FAULT = 3,
    REPLAY = 4,
    REMOTE_MAP = 13,
    CAUSE_EVICTION = 4,
};

/* Drivers 535 to 595 keep the status in one of two words and a version, 1, in the other. */
struct tracker_request {
    uint64_t queue, entries, control;
    uint8_t processor[16];
    uint32_t all_processors, uvm_descriptor;
    uint32_t status_or_version[2], rest[2];
};

/* The fields are a migration's. The other types have their address and size in the same places. */
static struct entry {
    uint8_t type, cause, from, to;
    uint64_t address, bytes, rest[5];
} * queue;

static struct {
    _Atomic uint32_t get_ahead, get_behind, put_ahead, put_behind;
    _Atomic uint64_t dropped[64];
} * control;

static int accepted_uvm = -1;

static int find_descriptors(int found[MAX_DESCRIPTORS])
{
    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    int count = 0;
    for (struct dirent *entry; count < MAX_DESCRIPTORS && (entry = readdir(descriptors));) {
        char target[64] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
            strcmp(target, "/dev/nvidia-uvm") == 0)
            found[count++] = (int)strtol(entry->d_name, NULL, 10);
    }
    closedir(descriptors);
    return count;
}

static int open_tools(void)
{
    int tools = open("/dev/nvidia-uvm-tools", O_RDWR | O_CLOEXEC);
    if (tools < 0)
        test_skip("/dev/nvidia-uvm-tools: %s", strerror(errno));
    return tools;
}

static bool try_descriptor(int tools, int descriptor, int ordinal)
{
    queue = probe_pageable(QUEUE_ENTRIES * sizeof *queue);
    control = probe_pageable(sizeof *control);
    struct tracker_request request = {
        .queue = (uintptr_t)queue,
        .entries = QUEUE_ENTRIES,
        .control = (uintptr_t)control,
        .all_processors = 1,
        .uvm_descriptor = (uint32_t)descriptor,
        .status_or_version = {1, 1},
    };
    int failed = ioctl(tools, INIT_EVENT_TRACKER, &request);
    const uint32_t *words = request.status_or_version;
    bool accepted = !failed && (words[0] == 0 || (words[0] == 1 && words[1] == 0));
    test_answer(probe_key("UVM descriptor %d", ordinal), "%s: errno %d, words %#x %#x",
                accepted ? "accepted" : "refused", failed ? errno : 0, words[0], words[1]);
    return accepted;
}

void tracker_start(void)
{
    int tools = open_tools();
    int found[MAX_DESCRIPTORS];
    for (int i = 0, count = find_descriptors(found); i < count && accepted_uvm < 0; i++)
        if (try_descriptor(tools, found[i], i))
            accepted_uvm = found[i];
    if (accepted_uvm < 0)
        test_skip("the tools device accepted no descriptor");
    uint64_t mask_and_status[2] = {1 << MIGRATION | 1 << GPU_FAULT | 1 << REPLAY | 1 << REMOTE_MAP};
    CHECK(ioctl(tools, ENABLE_EVENTS, mask_and_status) == 0 && (uint32_t)mask_and_status[1] == 0);
}

static void add(struct tally *tally, const struct entry *entry)
{
    tally->faults += entry->type == GPU_FAULT;
    tally->mapped += entry->type == REMOTE_MAP ? entry->bytes : 0;
    if (entry->type != MIGRATION)
        return;
    tally->in += entry->from == 0 ? entry->bytes : 0;
    tally->out += entry->to == 0 ? entry->bytes : 0;
    if (entry->cause == CAUSE_EVICTION && !tally->evicted)
        tally->first_evicted = entry->address;
    tally->evicted += entry->cause == CAUSE_EVICTION ? entry->bytes : 0;
}

struct tally tracker_tally(CUdeviceptr start, size_t bytes)
{
    CU(cuStreamSynchronize(probe_stream));
    uint32_t status;
    CHECK(ioctl(accepted_uvm, FLUSH_EVENTS, &status) == 0 && status == 0);
    struct tally tally = {0};
    uint32_t end = control->put_behind;
    for (uint32_t i = control->get_behind; i != end; i = (i + 1) % QUEUE_ENTRIES) {
        if (queue[i].type == REPLAY)
            tally.batches++;
        else if (queue[i].address - start < bytes)
            add(&tally, &queue[i]);
    }
    control->get_ahead = control->get_behind = end;
    for (size_t type = 0; type < TEST_COUNT(control->dropped); type++)
        tally.dropped += atomic_exchange(&control->dropped[type], 0);
    return tally;
}

static void try_every_descriptor(void)
{
    probe_open();
    close(open_tools());
    int found[MAX_DESCRIPTORS];
    int count = find_descriptors(found);
    CHECK(count > 0);
    for (int i = 0; i < count; i++) {
        int tools = open_tools();
        try_descriptor(tools, found[i], i);
        close(tools);
    }
}

const struct test_case uvm_cases[] = {
    {"uvm/event-tracker", .run = try_every_descriptor},
    {0},
};
