/* Parking in a store: a directory, or a Redis server of the case's own. */
#include "allocators.h"
#include "cases.h"
#include "events.h"
#include "future.h"
#include "parking.h"
#include "rank.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAPPED "VRAMPOOL_ENGINE=mapped"

static void frees_card_and_host(void)
{
    store_make();
    job_open();
    struct buffer buffers[ALLOCATOR_COUNT];
    size_t empty = native_free_bytes();
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        buffers[i] = buffer_adopt(block_new(&allocators[i], card / 2, main_stream).at, card / 2);
    park_self("store");
    CHECK_EQ(native_free_bytes(), empty);
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++) {
        CUmemGenericAllocationHandle handle;
        void *last = (void *)(uintptr_t)(buffers[i].at + buffers[i].bytes - 1);
        CHECK(NATIVE(cuMemRetainAllocationHandle)(&handle, last));
    }
    CHECK(store_holds_data());
    order_expect("park", getpid(), 0, "in its store already");
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        buffer_check(buffers[i]);
    CHECK(!store_holds_data());
}

static void by_way_of_the_host(void)
{
    store_make();
    job_open();
    struct buffer buffer = buffer_new(card / 2);
    size_t told = free_bytes();
    park_self("host");
    park_self("store");
    wake_self();
    CHECK(is_resident(buffer) && !store_holds_data());
    park_self("store");
    CHECK_EQ(free_bytes(), told);
    CHECK(store_holds_data());
    buffer_retire(buffer);
    CHECK_EQ(count_messages(""), 0);
}

static void logged(void)
{
    store_make();
    job_open();
    struct buffer buffer = buffer_new(card + card / 4);
    park_self("store");
    struct event line = events_latest(buffer.at);
    CHECK_EQ(line.kind, EVENT_STORE);
    CHECK_EQ(line.hbm + line.spilled, 0);
    wake_self();
    line = events_latest(buffer.at);
    CHECK_EQ(line.hbm + line.spilled, buffer.bytes);
    buffer_retire(buffer);
}

static void under_load(void)
{
    store_make();
    park_under_load("store");
}

static void full_disk(void)
{
    const char *place = store_make();
    job_open();
    struct buffer buffer = buffer_new(card / 2);
    size_t before = native_free_bytes();
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, RLIM_INFINITY}));
    order_expect("park --to=store", getpid(), 1, place);
    CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
    CHECK_EQ(native_free_bytes(), before);
    CHECK(!store_holds_data());
    buffer_retire(buffer);
}

static void damage(void)
{
    store_make();
    job_open();
    struct buffer buffer = buffer_new(card / 2);
    park_self("store");
    store_damage();
    uint64_t word = 0;
    CUdeviceptr more;
    CU_IS(cuMemcpyDtoH(&word, buffer.at, sizeof word), CUDA_ERROR_UNKNOWN);
    CU_IS(cuMemAlloc(&more, GRANULE), CUDA_ERROR_UNKNOWN);
    CU_IS(cuStreamSynchronize(main_stream), CUDA_ERROR_UNKNOWN);
    CHECK_EQ(word, 0);
    CHECK_EQ(count_messages("parked memory is lost"), 1);
    order_expect("wake", getpid(), 1, "its memory is lost");
    CHECK(!store_holds_data());
}

static void hog_until_the_job_waits(struct rank parent)
{
    rank_meet(parent);
    job_open();
    allocate(card * 3 / 4);
    rank_meet(parent);
    AWAIT(count_messages("waiting to wake: GPU 0 and the tiers"), sleep_ms(10));
}

static void wake_waits_for_memory(void)
{
    struct rank hog = rank_start(hog_until_the_job_waits);
    store_make();
    job_open();
    struct buffer buffer = buffer_new(card * 3 / 4);
    park_self("store");
    rank_meet(hog);
    rank_meet(hog);
    buffer_check(buffer);
    CHECK(count_messages("waiting to wake"));
    rank_finish(hog);
}

static void unknown_call_wakes(void)
{
    job_needs_simulator("needs a driver with a new entry point");
    restart_with("LD_LIBRARY_PATH", test_sibling_path("future"));
    store_make();
    job_open();
    __typeof__(&cuFutureLaunch) call = need_symbol(RTLD_DEFAULT, FUTURE_NAME);
    struct buffer buffer = buffer_new(card / 2);
    park_self(job_is_managed() ? "host" : "store");
    double seen[FUTURE_VALUES];
    CHECK_EQ(call(FUTURE_ARGUMENTS, seen), FUTURE_RESULT);
    CHECK_EQ(native_in_hbm(buffer.at, buffer.bytes), buffer.bytes);
    size_t loaded = native_free_bytes();
    if (job_is_managed())
        park_self("host");
    else
        order_expect("park --to=store", getpid(), 1, "stops all moves");
    CHECK_EQ(native_free_bytes(), loaded + (job_is_managed() ? buffer.bytes : 0));
    buffer_retire(buffer);
}

static void exit_while_stored(void)
{
    job_open();
    buffer_new(card / 2);
    park_self("store");
    CHECK(store_holds_data());
}

static void deleted_at_exit(void)
{
    const char *place = store_make();
    child_finish(child_start(exit_while_stored));
    CHECK(!rmdir(place));
}

static char *port;
static pid_t server;

/* The server under another name, which tools/setup gets without starting a service. */
#define SERVER "redis-check-rdb"

static void be_the_server(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsetenv("LD_PRELOAD");
    execlp(SERVER, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir",
           test_scratch_path("."), "--logfile", "server.log", (char *)NULL);
    _exit(EXIT_FAILURE);
}

static void start_server(void)
{
    if (!strstr(run_shell("command -v " SERVER), "status 0"))
        test_skip("needs redis-tools");
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(fd, (struct sockaddr *)&address, sizeof address) &&
          !getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    close(fd);
    port = text_of("%d", ntohs(address.sin_port));
    server = child_start(be_the_server);
    const char *look = text_of("grep -c 'Ready to accept' '%s'", test_scratch_path("server.log"));
    AWAIT(strstr(run_shell(look), "status 0"), sleep_ms(20));
    setenv("VRAMPOOL_STORE", text_of("redis://127.0.0.1:%s", port), 1);
}

static CUcontext context;
static size_t free_while_parked;

static void *resume_once_the_job_waits(void *unused)
{
    AWAIT(count_messages("waiting to wake"), sleep_ms(50));
    CU(NATIVE(cuCtxSetCurrent)(context));
    CHECK_EQ(native_free_bytes(), free_while_parked);
    CHECK(!kill(server, SIGCONT));
    return unused;
}

static void server_stalls_then_dies(void)
{
    start_server();
    job_open();
    struct buffer buffer = buffer_new(card / 4);
    park_self("store");
    CU(NATIVE(cuCtxGetCurrent)(&context));
    free_while_parked = native_free_bytes();
    pthread_t thread;
    CHECK(!kill(server, SIGSTOP));
    CHECK(!pthread_create(&thread, NULL, resume_once_the_job_waits, NULL));
    buffer_check(buffer);
    CHECK(count_messages("waiting to wake"));
    pthread_join(thread, NULL);
    rank_kill((struct rank){.pid = server});
    order_expect("park --to=store", getpid(), 1, port);
    CHECK_EQ(native_in_hbm(buffer.at, buffer.bytes), buffer.bytes);
    buffer_retire(buffer);
}

static void set_rights(const char *rules)
{
    const char *command =
        text_of("LD_PRELOAD= redis-cli -h 127.0.0.1 -p %s acl setuser default %s", port, rules);
    CHECK(strstr(run_shell(command), "OK"));
}

/* The server's reason keeps changing, as a cluster's does. */
static void *mend_once_the_job_lets_go(void *unused)
{
    double began = test_wall_seconds();
    AWAIT(count_messages("waiting to wake"), sleep_ms(20));
    CU(NATIVE(cuCtxSetCurrent)(context));
    AWAIT(native_free_bytes() == free_while_parked, sleep_ms(20));
    for (int spell = 0; spell < 3; spell++) {
        set_rights(spell % 2 ? "-get" : "+get");
        for (int look = 0; look < 300; look++, sleep_ms(2))
            CHECK_EQ(native_free_bytes(), free_while_parked);
    }
    CHECK((double)count_messages("waiting to wake") <= 1 + (test_wall_seconds() - began) / 10);
    set_rights("allkeys");
    return unused;
}

/* As with one node of a cluster down: the first batch comes back, and part of the second cannot. */
static void server_fails_part_way(void)
{
    start_server();
    job_open();
    struct buffer buffer = buffer_new(48 * GRANULE);
    park_self("store");
    CU(NATIVE(cuCtxGetCurrent)(&context));
    free_while_parked = native_free_bytes();
    set_rights("resetkeys '~*[^4]?'");
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, mend_once_the_job_lets_go, NULL));
    buffer_retire(buffer);
    pthread_join(thread, NULL);
    rank_kill((struct rank){.pid = server});
}

static void expect_of_tool(const char *arguments, const char *text)
{
    const char *tool = test_sibling_path("../../tools/cli/vrampool");
    const char *output = run_shell(text_of("LD_PRELOAD= '%s' %s", tool, arguments));
    CHECK_MSG(strstr(output, text) && !strstr(output, "hunter2"), "wanted '%s', but got: %s", text,
              output);
}

static void doctor_asks_the_server(void)
{
    start_server();
    job_open();
    expect_of_tool("doctor --simulate", "took a chunk and gave it back");
    setenv("VRAMPOOL_STORE", text_of("redis://ann:hunter2@127.0.0.1:%s", port), 1);
    expect_of_tool("doctor --simulate", "accept");
    rank_kill((struct rank){.pid = server});
    expect_of_tool("doctor --simulate", "start the server");
    expect_of_tool("run true", "status 0");
}

const struct test_case parking_store_cases[] = {
    {.name = "park/store-frees-card-and-host", .run = frees_card_and_host, .env = {MAPPED}},
    {.name = "park/store-by-way-of-the-host", .run = by_way_of_the_host, .env = {MAPPED}},
    {.name = "park/store-in-the-log", .run = logged, .env = {MAPPED}},
    {.name = "park/store-and-the-doctor", .run = doctor_asks_the_server, .env = {MAPPED}},
    {.name = "park/store-under-threads-and-graphs", .run = under_load, .env = {MAPPED}},
    {.name = "park/store-on-a-full-disk", .run = full_disk, .env = {MAPPED}},
    {.name = "park/store-damaged", .run = damage, .env = {MAPPED}},
    {.name = "park/store-wake-waits-for-memory",
     .run = wake_waits_for_memory,
     .env = {MAPPED, "CUDASIM_HBM=64M", "VRAMPOOL_TIERS=host=4M"}},
    {.name = "park/store-and-an-unknown-call", .run = unknown_call_wakes, .env = {MAPPED}},
    {.name = "park/managed-and-an-unknown-call", .run = unknown_call_wakes, .managed = true},
    {.name = "park/store-server-stalls-then-dies", .run = server_stalls_then_dies, .env = {MAPPED}},
    {.name = "park/store-server-fails-part-way", .run = server_fails_part_way, .env = {MAPPED}},
    {.name = "park/store-deleted-at-exit", .run = deleted_at_exit, .env = {MAPPED}},
    {0},
};
