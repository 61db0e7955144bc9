/* What the library's file offers to the dynamic loader, and what it asks of it. */
#include "loader.h"

#include <stdlib.h>
#include <string.h>

static void needs_only_glibc(void)
{
    static const char *const glibc[] = {"libc.so.6", "libdl.so.2", "libpthread.so.0",
                                        "libm.so.6", "librt.so.1", "ld-linux-x86-64.so.2",
                                        NULL};
    struct object library = object_read(preload_path());
    for (size_t i = 0; i < library.needed.count; i++)
        EXPECT_MSG(name_matches(library.needed.all[i], glibc), "needs %s", library.needed.all[i]);
    CHECK(library.needed_versions.count > 0);
    for (size_t i = 0; i < library.needed_versions.count; i++) {
        const char *version = library.needed_versions.all[i];
        EXPECT_MSG(strncmp(version, "GLIBC_2.", 8) == 0 && strverscmp(version, "GLIBC_2.28") <= 0,
                   "needs %s", version);
    }
}

static void runs_on_old_glibc(void)
{
    setenv("OLD", text_of("%s/lib64", need_download("TEST_OLD_GLIBC")), 1);
    setenv("PROGRAM", test_sibling_path("old-program"), 1);
    need_download("TEST_NVIDIA_DRIVER");
    char *output = run_shell("LD_BIND_NOW=1 \"$OLD/ld-linux-x86-64.so.2\" --library-path \"$OLD\" "
                             "\"$PROGRAM\"");
    CHECK_MSG(strcmp(output, "glibc 2.28\ncuMemAlloc from the preload\nstatus 0\n") == 0, "%s",
              output);
    free(output);
}

const struct test_case binary_cases[] = {
    {.name = "binary/needs-only-glibc", .run = needs_only_glibc},
    {.name = "binary/runs-on-old-glibc", .run = runs_on_old_glibc},
    {0},
};
