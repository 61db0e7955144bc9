/* Past a limit the program gets an ordinary error, the user gets its cause, and no data is lost. */
#include "cases.h"
#include "job.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

enum {
    MAX_PIECES = 256
};

/* Allocates without touching until refused, and only then writes everything. */
static size_t allocate_until_refused(struct buffer *pieces, size_t bytes)
{
    size_t count = 0;
    CUresult result;
    while ((result = cuMemAlloc(&pieces[count].at, bytes)) == CUDA_SUCCESS)
        CHECK_MSG(++count < MAX_PIECES, "no limit held");
    CU_IS(result, CUDA_ERROR_OUT_OF_MEMORY);
    for (size_t i = 0; i < count; i++)
        pieces[i] = buffer_adopt(pieces[i].at, bytes);
    return count;
}

/* Returns the bytes that were off the card at the refusal. */
static size_t exhaust(void)
{
    struct buffer pieces[MAX_PIECES];
    size_t count = allocate_until_refused(pieces, 2 * GRANULE), spilled = 0;
    for (size_t i = 0; i < count; i++)
        spilled += events_latest(pieces[i].at).spilled;
    for (size_t i = 0; i < count; i++)
        buffer_retire(pieces[i]);
    return spilled;
}

static void budget_runs_out(void)
{
    job_open();
    for (int round = 0; round < 2; round++) {
        size_t spilled = exhaust();
        CHECK_MSG(spilled > 40 * MIB && spilled <= 48 * MIB, "%zu bytes spilled", spilled);
    }
    CHECK(count_messages("VRAMPOOL_TIERS") >= 1);
}

static void refusal_leaves_nothing_behind(void)
{
    job_open();
    struct buffer first = buffer_new(card / 2);
    CUdeviceptr at;
    for (int i = 0; i < 5; i++)
        CU_IS(cuMemAlloc(&at, card / 2 + 50 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(free_bytes(), card / 2);
    buffer_retire(buffer_new(card / 2 + 40 * MIB));
    buffer_retire(first);
}

static void failures_are_counted(void)
{
    CHECK_EQ(events_counter("failures"), 5);
}

/* A swap needs somewhere to put the chunk that leaves. */
static void heat_with_a_full_budget(void)
{
    struct buffer pieces[MAX_PIECES];
    job_open();
    size_t count = allocate_until_refused(pieces, 2 * GRANULE);
    heat_at_length(pieces[count - 1]);
    size_t spilled = 0;
    for (size_t i = 0; i < count; i++) {
        buffer_check(pieces[i]);
        spilled += events_latest(pieces[i].at).spilled;
    }
    CHECK(spilled <= 48 * MIB);
}

static void absurd_sizes(void)
{
    static const size_t sizes[] = {
        SIZE_MAX,        SIZE_MAX - MIB,  SIZE_MAX - 3 * GRANULE, (size_t)1 << 63,
        (size_t)1 << 56, (size_t)1 << 47, (size_t)1 << 44,
    };
    job_open();
    struct buffer first = buffer_new(card / 2);
    CUdeviceptr at;
    size_t pitch;
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        CUresult result = cuMemAlloc(&at, sizes[i]);
        CHECK_MSG(result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_INVALID_VALUE,
                  "%#zx bytes gave %s", sizes[i], gpu_error_name(result));
        /* Some of these products wrap round to a size that would fit. */
        CHECK(cuMemAllocPitch(&at, &pitch, 4096, sizes[i] + 4096 * (i > 2), 4) != CUDA_SUCCESS);
        CHECK(cuMemAllocPitch(&at, &pitch, sizes[i], 2, 4) != CUDA_SUCCESS);
    }
    CHECK_EQ(free_bytes(), card / 2);
    CHECK(count_messages("out of memory") >= 1);
    CHECK(is_resident(first));
    buffer_retire(first);
}

static void bad_value_fails_init(void)
{
    CHECK(cuInit(0) != CUDA_SUCCESS);
    CHECK(cuInit(0) != CUDA_SUCCESS);
    CHECK_EQ(count_messages(test_current()->env[0]), 1);
    CHECK_EQ(count_messages(""), 1);
    CHECK(cuDevicePrimaryCtxRetain(&gpu.context, 0) != CUDA_SUCCESS);
    CU(NATIVE(cuInit)(0)); /* the driver itself is well */
}

static void warns_and_goes_on(void)
{
    job_open();
    buffer_retire(buffer_new(card + card / 4));
    CHECK_EQ(count_messages(test_current()->data), 1);
}

static void cover(const char *path, const char *text)
{
    const char *file = test_scratch_path(strrchr(path, '/') + 1);
    write_file(file, text);
    if (mount(file, path, NULL, MS_BIND, NULL) != 0)
        test_skip("cannot mount over %s: %s", path, strerror(errno));
}

/* Only this process sees the mounts. */
static void enter_mount_namespace(void)
{
    uid_t user = getuid();
    gid_t group = getgid();
    if (unshare(CLONE_NEWNS | (user ? CLONE_NEWUSER : 0)) != 0)
        test_skip("no mount namespace: %s", strerror(errno));
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        test_skip("no private mounts: %s", strerror(errno));
    if (user) {
        write_file("/proc/self/setgroups", "deny");
        write_file("/proc/self/uid_map", text_of("%u %u 1", user, user));
        write_file("/proc/self/gid_map", text_of("%u %u 1", group, group));
    }
}

struct machine {
    size_t available; /* of 64 GiB, as /proc/meminfo shows it */
    const char *cgroup, *mount;
    const char *files[4][2]; /* under /sys/fs/cgroup */
    size_t least, most;      /* what may spill */
};

static void small_machine(void)
{
    const struct machine *machine = test_current()->data;
    job_needs_simulator("fakes the machine's memory");
    enter_mount_namespace();
    for (size_t i = 0; i < TEST_COUNT(machine->files) && machine->files[i][0]; i++)
        write_file(test_scratch_path(text_of("tree/%s", machine->files[i][0])),
                   machine->files[i][1]);
    if (mount(test_scratch_path("tree"), "/sys/fs/cgroup", NULL, MS_BIND, NULL) != 0)
        test_skip("cannot mount over /sys/fs/cgroup: %s", strerror(errno));
    cover("/proc/meminfo", text_of("MemTotal:       67108864 kB\nMemFree:         1048576 kB\n"
                                   "MemAvailable:   %zu kB\n",
                                   machine->available / KIB));
    cover("/proc/self/cgroup", machine->cgroup);
    cover("/proc/self/mountinfo", text_of("30 20 0:26 / %s\n", machine->mount));

    job_open();
    size_t spilled = exhaust();
    CHECK_MSG(spilled >= machine->least && spilled <= machine->most, "%zu MiB spilled",
              spilled / MIB);
    CHECK(count_messages("cgroup") >= 1);
}

/* A limit of 200 MiB with 180 in use, of which 100 are page cache: 120 could be had. */
static const struct machine cgroup_2 = {
    .available = 60 * GIB,
    .cgroup = "0::/pod/job\n",
    .mount = "/sys/fs/cgroup rw - cgroup2 cgroup2 rw",
    .files = {{"pod/job/memory.max", "max\n"},
              {"pod/memory.max", "209715200\n"},
              {"pod/memory.current", "188743680\n"},
              {"pod/memory.stat", "anon 83886080\nfile 104857600\ninactive_file 73400320\n"
                                  "active_file 31457280\n"}},
    .least = 80 * MIB,
    .most = 116 * MIB,
};

static const struct machine cgroup_1 = {
    .available = 60 * GIB,
    .cgroup = "5:cpu,cpuacct:/\n4:memory:/job\n",
    .mount = "/sys/fs/cgroup/memory rw - cgroup cgroup rw,memory",
    .files = {{"memory/job/memory.limit_in_bytes", "209715200\n"},
              {"memory/job/memory.usage_in_bytes", "188743680\n"},
              {"memory/job/memory.stat", "total_cache 104857600\ntotal_inactive_file 73400320\n"
                                         "total_active_file 31457280\n"}},
    .least = 80 * MIB,
    .most = 116 * MIB,
};

static const struct machine busy_machine = {
    .available = 100 * MIB,
    .cgroup = "0::/\n",
    .mount = "/sys/fs/cgroup rw - cgroup2 cgroup2 rw",
    .files = {{"memory.stat", ""}},
    .most = 50 * MIB,
};

#define BUDGET "VRAMPOOL_TIERS=host=48M"

const struct test_case limit_cases[] = {
    {.name = "limit/host-budget", .run = budget_runs_out, {BUDGET}},
    {.name = "limit/host-budget-of-registered-memory",
     .run = budget_runs_out,
     {BUDGET, NO_HOST_HANDLES}},
    {.name = "limit/refusal-leaves-nothing-behind",
     .run = refusal_leaves_nothing_behind,
     {BUDGET},
     .verify = failures_are_counted},
    {.name = "limit/heat-with-a-full-budget", .run = heat_with_a_full_budget, {BUDGET}},
    {.name = "limit/cgroup-v2", .run = small_machine, .data = &cgroup_2},
    {.name = "limit/cgroup-v1", .run = small_machine, .data = &cgroup_1},
    {.name = "limit/busy-machine", .run = small_machine, .data = &busy_machine},
    {.name = "limit/absurd-sizes", .run = absurd_sizes},
    {.name = "setting/bad-budget", .run = bad_value_fails_init, {"VRAMPOOL_TIERS=host=4Q"}},
    {.name = "setting/bad-engine", .run = bad_value_fails_init, {"VRAMPOOL_ENGINE=maped"}},
    {.name = "setting/unknown-name",
     .run = warns_and_goes_on,
     {"VRAMPOOL_TEIRS=host"},
     .data = "VRAMPOOL_TEIRS"},
    {.name = "setting/log-cannot-be-opened",
     .run = warns_and_goes_on,
     {"VRAMPOOL_LOG=/dev/null/log"},
     .data = "/dev/null/log"},
    {0},
};
