#include "job.h"

#include "json.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DRIVER_KIND "TEST_DRIVER_KIND"
#define UVM_DEVICE "../../tools/simulator/standins/libuvm-device.so.1"
#define REPORT_FILE "report.json"

size_t card;
CUstream main_stream;
static CUdeviceptr sum_word;

/* In a child, because a process that has started CUDA cannot fork one that uses it. */
void job_detect_driver(void)
{
    enum {
        REAL = 10,
        SIMULATED
    };
    if (getenv(DRIVER_KIND))
        return;
    pid_t child = fork();
    if (child == 0) {
        CU(cuInit(0));
        exit(gpu_is_simulated() ? SIMULATED : REAL);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_MSG(WEXITSTATUS(status) == REAL || WEXITSTATUS(status) == SIMULATED, "no usable GPU");
    setenv(DRIVER_KIND, WEXITSTATUS(status) == REAL ? "real" : "simulated", 1);
}

bool job_is_simulated(void)
{
    const char *kind = getenv(DRIVER_KIND);
    return kind && *kind == 's';
}

bool job_is_managed(void)
{
    return test_current()->managed;
}

void job_needs_simulator(const char *why)
{
    if (!job_is_simulated())
        test_skip("simulator only: %s", why);
}

static void skip_if_it_sets_up_the_simulator(const struct test_case *test)
{
    for (size_t i = 0; i < TEST_MAX_ENV && test->env[i]; i++)
        if (strstr(test->env[i], "CUDASIM_") && strcmp(test->env[i], LATE_WORK) != 0)
            job_needs_simulator(test->env[i]);
}

const char *job_preloads(const char *libraries)
{
    bool needs_device = job_is_managed() && job_is_simulated();
    return needs_device ? text_of("%s:%s", libraries, test_sibling_path(UVM_DEVICE)) : libraries;
}

static void skip_if_sanitizers_cannot_run_it(const struct test_case *test)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    static const char *const unfit[][2] = {
        {"*park/*-overtaken*", "it works inside a signal handler"},
        {"*park/exit-while-waiting", "its signal would be put off until a lock is held"},
        {"faults/report-their-limit-once", "the sampler may be too slow to spend that limit"},
        {"*deepbind*", "they refuse RTLD_DEEPBIND"},
        {"*deep-binding", "they refuse RTLD_DEEPBIND"},
        {"*fork/while-threads-*", "their allocator can be locked in a forked child"},
        {"*exit-from-a-*handler", "they report what the case does on purpose"},
        {"paging/own-memory-*", "the simulator serves the CPU's faults in a signal handler"},
        {"*endurance/*", "their allocator hides the heap's size"},
    };
    for (size_t i = 0; i < TEST_COUNT(unfit); i++)
        if (fnmatch(unfit[i][0], test->name, 0) == 0)
            test_skip("not under sanitizers: %s", unfit[i][1]);
#endif
    (void)test;
}

void job_prepare(void)
{
    skip_if_sanitizers_cannot_run_it(test_current());
    skip_if_it_sets_up_the_simulator(test_current());
    preload_with_log();
    if (job_is_managed())
        setenv("VRAMPOOL_ENGINE", "managed", 1);
    setenv("LD_PRELOAD", job_preloads(preload_path()), 1);
    if (job_is_simulated()) {
        setenv("CUDASIM_HBM", "64M", 1);
        setenv("CUDASIM_REPORT", test_scratch_path(REPORT_FILE), 1);
    } else {
        setenv("VRAMPOOL_HBM", "256M", 1);
        setenv("VRAMPOOL_TIERS", "host=2G", 1); /* bounds what a faulty library could pin */
    }
}

uint64_t simulator_total(const char *name)
{
    char *report = test_read_file(test_scratch_path(REPORT_FILE));
    CHECK_MSG(report && json_skip(report), "the simulator left no report");
    uint64_t total = json_integer(report, name);
    free(report);
    return total;
}

void job_verify(void)
{
    events_audit();
    if (job_is_simulated())
        CHECK_EQ(simulator_total("violations"), 0);
}

void job_open(void)
{
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&gpu.context, 0));
    CU(cuCtxSetCurrent(gpu.context));
    job_adopt_context();
}

void job_adopt_context(void)
{
    gpu_load_kernels();
    CU(cuDeviceTotalMem(&card, gpu.device));
    CHECK_MSG(card < GIB, "the card is not capped: is the library loaded?");
    main_stream = new_stream();

    /* Out of the library's sight and off its card, so that every byte is the case's own. */
    if (job_is_simulated())
        sum_word = host_word();
    else
        CU(NATIVE(cuMemAlloc)(&sum_word, sizeof(uint64_t)));
}

CUdeviceptr host_word(void)
{
    void *word;
    CUdeviceptr at;
    CU(cuMemHostAlloc(&word, sizeof(uint64_t), CU_MEMHOSTALLOC_DEVICEMAP));
    CU(cuMemHostGetDevicePointer(&at, word, 0));
    *(uint64_t *)word = 0;
    return at;
}

CUstream new_stream(void)
{
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUcontext new_context(CUdevice device)
{
    CUcontext context;
    CU(cuCtxCreate(&context, &(CUctxCreateParams){0}, 0, device));
    return context;
}

void finish_work(void)
{
    CU(cuStreamSynchronize(main_stream));
}

size_t free_bytes(void)
{
    size_t available, total;
    CU(cuMemGetInfo(&available, &total));
    CHECK_EQ(total, card);
    return available;
}

void *native_symbol(const char *name)
{
    void *symbol = unhooked_dlsym(open_library("libcuda.so.1", RTLD_NOLOAD), name);
    CHECK_MSG(symbol, "the driver has no %s", name);
    return symbol;
}

size_t native_free_bytes(void)
{
    size_t available, total;
    CU(NATIVE(cuMemGetInfo)(&available, &total));
    return available;
}

static bool granule_is_in_hbm(CUdeviceptr at)
{
    int preferred;
    if (job_is_managed() && NATIVE(cuMemRangeGetAttribute)(
                                &preferred, sizeof preferred,
                                CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, at, 1) == CUDA_SUCCESS)
        return preferred != CU_DEVICE_CPU;
    unsigned type = 0; /* stays so in the middle of a move */
    NATIVE(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, at);
    return type == CU_MEMORYTYPE_DEVICE;
}

size_t native_in_hbm(CUdeviceptr at, size_t bytes)
{
    size_t found = 0;
    for (size_t offset = 0; offset < bytes; offset += GRANULE) {
        if (granule_is_in_hbm(at + offset))
            found += bytes - offset < GRANULE ? bytes - offset : GRANULE;
    }
    return found;
}

void check_patience(const char *file, int line, double since, const char *condition)
{
    double patience = (job_is_simulated() ? 40 : 15) * test_patience();
    if (test_wall_seconds() - since > patience)
        test_fail_at(file, line, "after %.0f s, still not %s", patience, condition);
}

void keep_busy(CUstream stream)
{
    static CUdeviceptr word;
    word = word ? word : host_word();
    CU(cuStreamWriteValue32(stream, word, 0, 0));
}

CUdeviceptr allocate(size_t bytes)
{
    CUdeviceptr at;
    CU(cuMemAlloc(&at, bytes));
    return at;
}

struct buffer buffer_adopt(CUdeviceptr at, size_t bytes)
{
    static atomic_uint_fast64_t made;
    struct buffer buffer = {at, bytes, ++made << 40};
    gpu_fill(at, words_of(buffer), buffer.seed, main_stream);
    finish_work();
    return buffer;
}

struct buffer buffer_new(size_t bytes)
{
    return buffer_adopt(allocate(bytes), bytes);
}

struct buffer buffer_part(struct buffer whole, size_t index, size_t parts)
{
    size_t words = words_of(whole) / parts;
    size_t bytes = words * sizeof(uint64_t);
    return (struct buffer){whole.at + index * bytes, bytes, whole.seed + index * words};
}

void buffer_add(struct buffer *buffer, uint64_t value, CUstream stream)
{
    gpu_add(buffer->at, words_of(*buffer), value, stream);
    buffer->seed += value;
}

void buffer_check(struct buffer buffer)
{
    const size_t piece = 4 * MIB / sizeof(uint64_t);
    uint64_t *words = malloc(piece * sizeof *words);
    CHECK(words);
    for (size_t first = 0; first < words_of(buffer); first += piece) {
        size_t count = words_of(buffer) - first < piece ? words_of(buffer) - first : piece;
        CU(cuMemcpyDtoHAsync(words, buffer.at + first * sizeof *words, count * sizeof *words,
                             main_stream));
        finish_work();
        for (size_t i = 0; i < count; i++)
            CHECK_MSG(words[i] == buffer.seed + first + i,
                      "word %zu of %zu is %#" PRIx64 ", not %#" PRIx64, first + i, words_of(buffer),
                      words[i], buffer.seed + first + i);
    }
    free(words);
}

void buffer_retire(struct buffer buffer)
{
    buffer_check(buffer);
    CU(cuMemFree(buffer.at));
}

void buffer_reread(struct buffer buffer, unsigned passes)
{
    uint64_t sum;
    gpu_fill(sum_word, 1, 0, main_stream);
    gpu_sum(buffer.at, words_of(buffer), passes, sum_word, main_stream);
    CU(cuMemcpyAsync((CUdeviceptr)&sum, sum_word, sizeof sum, main_stream));
    finish_work();
    CHECK_EQ(sum, gpu_sum_of_fill(words_of(buffer), buffer.seed));
}

void buffer_sweep(struct buffer buffer)
{
    buffer_reread(buffer, 1);
}

size_t in_tier(struct buffer buffer, const char *tier)
{
    const char *placement = json_find(events_latest(buffer.at).line, "placement");
    return json_find(placement, tier) ? json_integer(placement, tier) : 0;
}

size_t in_hbm(struct buffer buffer)
{
    return events_latest(buffer.at).hbm;
}

bool is_resident(struct buffer buffer)
{
    return in_hbm(buffer) == buffer.bytes;
}

bool is_freed(CUdeviceptr at)
{
    return events_latest(at).kind == EVENT_FREE;
}

struct overflow overflow_new(size_t bytes)
{
    struct overflow overflow;
    overflow.ballast = buffer_new(card);
    overflow.spilled = buffer_new(bytes);
    AWAIT(in_hbm(overflow.spilled) == 0, buffer_sweep(overflow.ballast));
    return overflow;
}

void overflow_retire(struct overflow overflow)
{
    buffer_retire(overflow.spilled);
    buffer_retire(overflow.ballast);
}

struct buffer push_out(struct buffer buffer)
{
    struct buffer ballast = buffer_new(card);
    AWAIT(in_hbm(buffer) == 0, buffer_sweep(ballast));
    return ballast;
}

void pull_in(struct buffer buffer)
{
    AWAIT(is_resident(buffer), buffer_sweep(buffer));
}

void let_return(struct buffer buffer, struct buffer ballast)
{
    buffer_retire(ballast);
    AWAIT(is_resident(buffer), sleep_ms(5));
}

void heat_at_length(struct buffer buffer)
{
    double until = test_wall_seconds() + 1;
    for (int sweeps = 0; sweeps < 40 || test_wall_seconds() < until; sweeps++) {
        buffer_sweep(buffer);
        sleep_ms(5);
    }
}

void idle_at_length(void)
{
    sleep_ms(1000);
}

void run_small_job(void)
{
    struct overflow overflow = overflow_new(card / 4);
    buffer_add(&overflow.spilled, 7, main_stream);
    pull_in(overflow.spilled);
    overflow_retire(overflow);
}
