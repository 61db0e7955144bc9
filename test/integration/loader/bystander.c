/* Every child of a job inherits the preload. One that never uses CUDA must not notice. */
#include "events.h"
#include "layer.h"
#include "loader.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void check_no_trace(void)
{
    CHECK(access(test_scratch_path(EVENTS_FILE), F_OK) != 0);
    CHECK_EQ(count_messages(""), 0);
}

/* The command must find the preload in its own environment, so `env` sets and unsets it. */
static void check_same_output(const char *command, const char *expected)
{
    setenv("COMMAND", command, 1);
    setenv("ANOTHER", test_sibling_path(LAYER_FIXTURE), 1);
    char *native = run_shell("env -u LD_PRELOAD sh -c \"$COMMAND\"");
    CHECK_MSG(strstr(native, expected), "without the library, '%s' gave: %s", command, native);
    static const char *const ways[] = {
        "sh -c \"$COMMAND\"",
        "env LD_PRELOAD=\"$ANOTHER $LD_PRELOAD\" sh -c \"$COMMAND\"",
        "env LD_PRELOAD=\"$LD_PRELOAD:$ANOTHER\" LD_BIND_NOW=1 sh -c \"$COMMAND\"",
    };
    for (size_t i = 0; i < TEST_COUNT(ways); i++) {
        char *ours = run_shell(ways[i]);
        CHECK_MSG(strcmp(ours, native) == 0, "'%s' gave:\n%sand not:\n%s", command, ours, native);
        free(ours);
    }
    free(native);
    check_no_trace();
}

static void shell_and_ls(void)
{
    CHECK(strstr(run_shell("cat /proc/self/maps"), preload_path()));
    check_same_output("echo one | (read word; echo $word two); exit 3", "one two\nstatus 3");
    check_same_output("ls /proc/self/fd /no/such/file", "status 2");
    check_same_output("grep -E '^(Threads|SigBlk|SigIgn|SigCgt)' /proc/self/status", "Threads:\t1");
}

static void plain_python(void)
{
    if (!strstr(run_shell("env -u LD_PRELOAD python3 -c pass"), "status 0"))
        test_skip("no python3");
    check_same_output("python3 -c 'import ctypes, json, os\n"
                      "if os.fork() == 0: os._exit(0)\n"
                      "os.wait()\n"
                      "print(json.dumps([ctypes.CDLL(None).abs(-4), hasattr(ctypes.CDLL(None), "
                      "\"cuInit\"), len(os.listdir(\"/proc/self/task\"))]))'",
                      "[4, false, 1]\nstatus 0");
}

static void loading_libraries_leaves_no_trace(void)
{
    need_symbol(open_library("libm.so.6", RTLD_DEEPBIND), "cos");
    need_symbol(open_library(test_sibling_path("libdecoy.so"), RTLD_GLOBAL), "cudnnCreate");
    CHECK_EQ(count_threads(), 1);
    char *maps = test_read_file("/proc/self/maps");
    CHECK(maps && strstr(maps, preload_path()));
    CHECK(!strstr(maps, "libcuda") && !strstr(maps, "libnuma") && !strstr(maps, "libgcc_s"));
    free(maps);
}

const struct test_case bystander_cases[] = {
    {.name = "bystander/sh-and-ls", .run = shell_and_ls},
    {.name = "bystander/bad-settings-are-not-its-concern",
     .run = shell_and_ls,
     {"VRAMPOOL_HBM=lots", "VRAMPOOL_TYPO=1"}},
    {.name = "bystander/python", .run = plain_python},
    {.name = "bystander/no-thread-file-or-output",
     .run = loading_libraries_leaves_no_trace,
     .verify = check_no_trace},
    {0},
};
