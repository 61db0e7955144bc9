/* The requests of /dev/nvidia-uvm-tools, and the few of /dev/nvidia-uvm that go with them.
 * A memfd stands for each open file, and is known again by its inode. */
#include "device.h"
#include "events.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_FILES = 64,
    SMALL_PAGE = 4096
};

enum role {
    CLOSED,
    VA_SPACE,
    MM, /* libcuda's second descriptor, which holds no address space */
    TOOLS,
};

static struct file {
    _Atomic enum role role;
    _Atomic ino_t inode;
    _Atomic dev_t filesystem;
    struct tracker *tracker;
} files[MAX_FILES];

static _Atomic pid_t owner;

static int open_file(enum role role, bool close_on_exec)
{
    struct file *file = files;
    while (file->role != CLOSED)
        if (++file == files + MAX_FILES)
            return -ENFILE;
    int fd = memfd_create(role == TOOLS ? UVM_FILE_NAME "-tools" : UVM_FILE_NAME,
                          close_on_exec ? MFD_CLOEXEC : 0);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0)
        return -errno;
    owner = getpid();
    file->inode = status.st_ino;
    file->filesystem = status.st_dev;
    file->role = role;
    return fd;
}

/* Takes no lock, as every close() comes here: from a signal handler or a forked child too. */
static struct file *file_of(int fd)
{
    struct stat status;
    if (owner != getpid() || fstat(fd, &status) != 0)
        return NULL;
    for (struct file *file = files; file < files + MAX_FILES; file++)
        if (file->role && file->inode == status.st_ino && file->filesystem == status.st_dev)
            return file;
    return NULL;
}

void tools_start(void)
{
    if (!settings.concurrent_managed)
        return;
    open_file(VA_SPACE, true);
    open_file(MM, true);
}

static enum status check_buffer(uint64_t address, size_t bytes)
{
    if (!address || address % SMALL_PAGE)
        return STATUS_INVALID_ADDRESS;
    const struct mapping *mapping = mapping_overlapping((struct range){address, bytes});
    bool unmapped = msync(as_pointer(address), bytes, MS_ASYNC) != 0;
    return unmapped || (mapping && !mapping_reaches_cpu(mapping)) ? STATUS_INVALID_ARGUMENT
                                                                  : STATUS_OK;
}

static enum status check_tracker(const struct tracker_request *request, uint32_t version)
{
    if (version != 1 && version != 2)
        return STATUS_INVALID_ARGUMENT;
    const struct file *uvm = file_of((int)request->uvm_fd);
    if (!uvm || uvm->role == TOOLS || settings.uvm_tools == TOOLS_REFUSING)
        return STATUS_INSUFFICIENT_PERMISSIONS;
    if (uvm->role != VA_SPACE)
        return STATUS_ILLEGAL_ACTION;
    uint64_t entries = request->entries;
    if (entries == 1 || entries > UINT32_MAX || !powerof2(entries))
        return STATUS_INVALID_ARGUMENT;
    enum status status =
        entries ? check_buffer(request->queue, entries * ENTRY_BYTES(version)) : STATUS_OK;
    return status ? status : check_buffer(request->control, SMALL_PAGE);
}

static struct tracker *tracker_new(const struct tracker_request *request, uint32_t version)
{
    struct tracker *tracker = zalloc(sizeof *tracker);
    size_t counts_at = offsetof(struct control, dropped) +
                       (version == 2 ? CONTROL_V2_GAP(settings.uvm_driver) : 0);
    *tracker = (struct tracker){
        .version = (int)version,
        .entries = (uint32_t)request->entries,
        .queue = as_pointer(request->queue),
        .control = as_pointer(request->control),
        .counts = as_pointer(request->control + (request->entries ? counts_at : 0)),
        .all_processors = request->all_processors,
    };
    memcpy(&tracker->processor, request->processor, sizeof tracker->processor);
    LIST_INSERT_HEAD(&trackers, tracker, link);
    return tracker;
}

static void init_tracker(struct file *file, struct tracker_request *request, uint32_t version)
{
    int driver = settings.uvm_driver;
    int version_word = TRACKER_VERSION_WORD(driver);
    if (version_word >= 0)
        version = request->tail[version_word];
    enum status status = check_tracker(request, version);
    if (!status && file->tracker)
        status = STATUS_INVALID_ARGUMENT;
    request->tail[TRACKER_STATUS_WORD(driver)] = status;
    if (status)
        return;
    file->tracker = tracker_new(request, version);
    if (TRACKER_GRANTS_VERSION(driver))
        request->tail[2] = version;
}

static bool is_queue(const struct tracker *tracker)
{
    return tracker && tracker->entries;
}

static enum status set_mask(struct tracker *tracker, unsigned long number, uint64_t mask)
{
    const uint64_t known_events = (1U << EVENT_TYPES) - 2;
    bool for_queue = number == REQUEST_ENABLE_EVENTS || number == REQUEST_DISABLE_EVENTS;
    if (!tracker || is_queue(tracker) != for_queue ||
        (number == REQUEST_ENABLE_EVENTS && (mask & ~known_events)))
        return STATUS_INVALID_ARGUMENT;
    if (number == REQUEST_ENABLE_EVENTS || number == REQUEST_ENABLE_COUNTERS)
        tracker->enabled |= mask;
    else
        tracker->enabled &= ~mask;
    return STATUS_OK;
}

static int tools_request(struct file *file, unsigned long number, void *parameters)
{
    struct threshold_request *threshold = parameters;
    struct mask_request *mask = parameters;
    if (number == REQUEST_INIT_TRACKER)
        init_tracker(file, parameters, 1);
    else if (number == REQUEST_INIT_TRACKER_V2 && HAS_V2_REQUESTS(settings.uvm_driver))
        init_tracker(file, parameters, 2);
    else if (number == REQUEST_SET_THRESHOLD)
        threshold->status = is_queue(file->tracker) ? STATUS_OK : STATUS_INVALID_ARGUMENT;
    else if (number >= REQUEST_ENABLE_EVENTS && number <= REQUEST_DISABLE_COUNTERS)
        mask->status = set_mask(file->tracker, number, mask->mask);
    else
        return -EINVAL;
    return 0;
}

/* How many entries the driver writes, or 0 for a bad request. The first word of the tail is a count
 * that the driver gives (to 545), a count both ways (550, 555), or a version (560). */
static uint32_t table_entries(struct table_request *request, bool wide)
{
    int driver = settings.uvm_driver;
    if (HAS_V2_REQUESTS(driver))
        return wide ? V2_PROCESSORS : V1_PROCESSORS;
    uint32_t given = request->tail[0];
    if (driver == 560)
        return given == 1 ? V1_PROCESSORS : given == 2 ? V2_PROCESSORS : 0;
    request->tail[0] = (uint32_t)settings.gpus + 1;
    if (!TRACKER_GRANTS_VERSION(driver))
        return request->tail[0];
    request->tail[2] = given ? 2 : 1;
    return given ? MIN(given, V2_PROCESSORS) : V1_PROCESSORS;
}

static enum status write_table(struct table_request *request, bool wide)
{
    uint32_t entries = table_entries(request, wide);
    CUuuid *table = as_pointer(request->table);
    if (!entries || !table)
        return entries ? STATUS_INVALID_ADDRESS : STATUS_INVALID_ARGUMENT;
    table[0] = processor_uuid(HOST);
    for (int i = 1; i < (int)entries; i++)
        table[i] = i <= settings.gpus ? processor_uuid(i - 1) : (CUuuid){{0}};
    return STATUS_OK;
}

static int uvm_request(const struct file *file, unsigned long number, void *parameters)
{
    bool wide = number == REQUEST_UUID_TABLE_V2 && HAS_V2_REQUESTS(settings.uvm_driver);
    struct table_request *table = parameters;
    enum status refusal = file->role == VA_SPACE ? STATUS_OK : STATUS_ILLEGAL_ACTION;
    if (number == REQUEST_FLUSH_EVENTS)
        *(uint32_t *)parameters = refusal;
    else if (number == REQUEST_UUID_TABLE || wide)
        table->tail[TABLE_STATUS_WORD(settings.uvm_driver)] =
            refusal ? refusal : write_table(table, wide);
    else
        return -ENOSYS;
    return 0;
}

static int request(int fd, unsigned long number, void *parameters)
{
    struct file *file = file_of(fd);
    if (!file)
        return NOT_A_UVM_FILE;
    if (!parameters)
        return -EFAULT;
    pthread_mutex_lock(&api_lock);
    int result = file->role == TOOLS ? tools_request(file, number, parameters)
                                     : uvm_request(file, number, parameters);
    pthread_mutex_unlock(&api_lock);
    return result;
}

static int open_tools(int flags)
{
    settings_load();
    if (settings.uvm_tools == TOOLS_MISSING || !settings.concurrent_managed)
        return -ENOENT;
    if (settings.uvm_tools == TOOLS_DENIED || (owner && owner != getpid()))
        return -EACCES;
    pthread_mutex_lock(&api_lock);
    int result = open_file(TOOLS, flags & O_CLOEXEC);
    pthread_mutex_unlock(&api_lock);
    return result;
}

static void closing(int fd)
{
    struct file *file = file_of(fd);
    if (!file || file->role != TOOLS)
        return;
    pthread_mutex_lock(&api_lock);
    if (file->tracker)
        LIST_REMOVE(file->tracker, link);
    free(file->tracker);
    file->tracker = NULL;
    file->role = CLOSED;
    pthread_mutex_unlock(&api_lock);
}

API_EXPORT const struct uvm_device simulated_uvm_device = {open_tools, request, closing};
