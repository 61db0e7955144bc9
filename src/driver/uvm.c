#include "driver/uvm.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

/* One block that is mapped in place can give 512 faults, and more that are duplicates. */
#define QUEUE_LENGTH 131072
#define CONTROL_BYTES 4096

/* From uvm_ioctl.h and uvm_types.h. Requests are plain numbers. */
enum {
    INIT_EVENT_TRACKER = 56,
    ENABLE_EVENTS = 58,
    ENABLE_COUNTERS = 60
};

enum {
    BYTES_TO_DEVICE = 0,
    BYTES_TO_HOST = 1,
    GPU_FAULTS = 9
};

#define BIT(number) ((uint64_t)1 << (number))

/* Only the tail differs between drivers:
 *
 *   535, 545, and 565 on   status
 *   550 and 555            status, version asked for, version granted
 *   560                    version, status
 *
 * So 1 in its first two words asks each of them for the first layout. */
struct tracker_request {
    uint64_t queue, length, control;
    uint8_t processor[16];
    uint32_t all_processors, uvm_file;
    uint32_t tail[4];
};

struct enable_request {
    uint64_t mask;
    uint32_t status;
};

_Static_assert(offsetof(struct tracker_request, tail) == 48, "as in every driver's header");

static const _Atomic uint64_t *_Atomic counters;

static bool try_tracker(int tools, int uvm_file, uint8_t *pages, uint32_t length)
{
    struct tracker_request request = {
        .queue = length ? (uintptr_t)(pages + CONTROL_BYTES) : 0,
        .length = length,
        .control = (uintptr_t)pages,
        .all_processors = 1,
        .uvm_file = uvm_file,
        .tail = {1, 1},
    };
    return ioctl(tools, INIT_EVENT_TRACKER, &request) == 0 &&
           (request.tail[0] == 0 || (request.tail[0] == 1 && request.tail[1] == 0));
}

/* The tracker follows the address space behind one of libcuda's descriptors. The driver refuses
 * every other descriptor without using it. */
static int create_tracker(int tools, uint8_t *pages, uint32_t length)
{
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return errno;
    bool created = false;
    for (const struct dirent *each; !created && (each = readdir(files));) {
        created = each->d_name[0] != '.' &&
                  try_tracker(tools, (int)strtol(each->d_name, NULL, 10), pages, length);
    }
    closedir(files);
    return created ? 0 : ENOTSUP;
}

static int start_tracker(uint8_t *pages, uint32_t length, uint64_t mask)
{
    int tools = open(UVM_TOOLS_DEVICE, O_RDWR | O_CLOEXEC);
    if (tools < 0)
        return errno;
    struct enable_request request = {.mask = mask};
    int error = create_tracker(tools, pages, length);
    if (!error &&
        (ioctl(tools, length ? ENABLE_EVENTS : ENABLE_COUNTERS, &request) || request.status))
        error = ENOTSUP;
    if (error)
        close(tools);
    return error;
}

/* A control page, and then a queue of this length. With no queue, the page holds counters. */
static int open_tracker(uint32_t length, uint64_t mask, uint8_t **opened)
{
    size_t bytes = CONTROL_BYTES + (size_t)length * UVM_ENTRY_BYTES;
    uint8_t *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return ENOMEM;
    /* After a fork, our next write would leave the driver with the child's copy of the page. */
    madvise(pages, bytes, MADV_DONTFORK);
    int error = start_tracker(pages, length, mask);
    if (error)
        munmap(pages, bytes);
    else
        *opened = pages;
    return error;
}

int uvm_open_queue(struct uvm_queue *queue)
{
    uint8_t *pages = NULL;
    uint64_t events = BIT(UVM_TYPE_MIGRATION) | BIT(UVM_TYPE_GPU_FAULT) | BIT(UVM_TYPE_REPLAY);
    int error = open_tracker(QUEUE_LENGTH, events, &pages);
    if (!error)
        *queue = (struct uvm_queue){(void *)pages, pages + CONTROL_BYTES, .length = QUEUE_LENGTH};
    return error;
}

int uvm_open_counters(void)
{
    uint8_t *pages = NULL;
    int error =
        open_tracker(0, BIT(BYTES_TO_DEVICE) | BIT(BYTES_TO_HOST) | BIT(GPU_FAULTS), &pages);
    counters = (void *)pages;
    return error;
}

struct uvm_totals uvm_read_counters(void)
{
    const _Atomic uint64_t *slots = counters;
    if (!slots)
        return (struct uvm_totals){0};
    return (struct uvm_totals){slots[GPU_FAULTS], slots[BYTES_TO_DEVICE], slots[BYTES_TO_HOST]};
}
