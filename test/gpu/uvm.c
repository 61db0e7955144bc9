/* Whether this process may follow its own UVM events. It enables none, and nothing is managed. */
#include "probe.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define TOOLS_DEVICE "/dev/nvidia-uvm-tools"

enum {
    INIT_EVENT_TRACKER = 56,
    QUEUE_ENTRIES = 64,
    PAGE = 4096
};

/* Drivers 535 to 595 keep the status in one of two words and a version, 1, in the other. */
struct tracker_request {
    uint64_t queue, entries, control;
    uint8_t processor[16];
    uint32_t all_processors, uvm_descriptor;
    uint32_t status_or_version[2], rest[2];
};

static void try_descriptor(int descriptor, int ordinal)
{
    struct tracker_request request = {
        .queue = (uintptr_t)probe_pageable(PAGE),
        .entries = QUEUE_ENTRIES,
        .control = (uintptr_t)probe_pageable(PAGE),
        .all_processors = 1,
        .uvm_descriptor = (uint32_t)descriptor,
        .status_or_version = {1, 1},
    };
    int tools = open(TOOLS_DEVICE, O_RDWR | O_CLOEXEC);
    CHECK(tools >= 0);
    int failed = ioctl(tools, INIT_EVENT_TRACKER, &request);
    const uint32_t *words = request.status_or_version;
    bool accepted = !failed && (words[0] == 0 || (words[0] == 1 && words[1] == 0));
    test_answer(probe_key("UVM descriptor %d", ordinal), "%s: errno %d, words %#x %#x",
                accepted ? "accepted" : "refused", failed ? errno : 0, words[0], words[1]);
    close(tools);
}

static void tracker(void)
{
    probe_open();
    if (gpu_is_simulated())
        test_skip("the simulator has no UVM device");
    if (access(TOOLS_DEVICE, R_OK | W_OK) != 0)
        test_skip("%s: %s", TOOLS_DEVICE, strerror(errno));
    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    int found = 0;
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        char target[64] = "";
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) > 0 &&
            strcmp(target, "/dev/nvidia-uvm") == 0)
            try_descriptor((int)strtol(entry->d_name, NULL, 10), found++);
    }
    closedir(descriptors);
    CHECK(found > 0);
}

const struct test_case uvm_cases[] = {
    {"uvm/event-tracker", .run = tracker},
    {0},
};
