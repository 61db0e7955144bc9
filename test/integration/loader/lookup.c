/* dlsym and dlopen behave as they do without the library, for everything but the driver. */
#include "layer.h"
#include "loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

struct layer {
    void *handle;
    __typeof__(&layer_dlsym) dlsym;
    __typeof__(&layer_dlopen) dlopen;
};

static struct layer layer_open(const char *name, int flags)
{
    void *handle = open_fixture(LAYER_FIXTURE, name, flags);
    return (struct layer){handle, need_symbol(handle, "layer_dlsym"),
                          need_symbol(handle, "layer_dlopen")};
}

static void *open_simulator(int flags)
{
    return open_library(test_sibling_path(SIMULATOR), flags);
}

static struct layer first, second;

static void *ask_for_the_next(void *unused)
{
    for (int i = 0; i < 1000; i++) {
        CHECK(first.dlsym(RTLD_NEXT, "layer_dlsym") == second.dlsym);
        CHECK(second.dlsym(RTLD_NEXT, "layer_dlsym") == NULL);
        CHECK(dlsym(RTLD_NEXT, "layer_dlsym") == first.dlsym);
    }
    return unused;
}

/* If the preload became the caller, the first library would find itself, and recurse for ever. */
static void next_is_relative_to_the_caller(void)
{
    const char *one = test_scratch_path("first.so"), *two = test_scratch_path("second.so");
    if (!dlsym(RTLD_DEFAULT, "layer_dlsym")) {
        scratch_copy(test_sibling_path(LAYER_FIXTURE), "first.so");
        scratch_copy(test_sibling_path(LAYER_FIXTURE), "second.so");
        restart_with("LD_PRELOAD", text_of("%s:%s:%s", preload_path(), one, two));
    }
    first.dlsym = need_symbol(open_library(one, RTLD_NOLOAD), "layer_dlsym");
    second.dlsym = need_symbol(open_library(two, RTLD_NOLOAD), "layer_dlsym");
    CHECK(first.dlsym != second.dlsym);
    pthread_t threads[4];
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, ask_for_the_next, NULL) == 0);
    for (size_t i = 0; i < TEST_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}

static void default_includes_the_callers_scope(void)
{
    struct layer local = layer_open("local.so", RTLD_LOCAL);
    CHECK(local.dlsym(RTLD_DEFAULT, "layer_dlopen") == local.dlopen);
    CHECK(dlsym(RTLD_DEFAULT, "layer_dlopen") == NULL);
}

static void handles_are_respected(void)
{
    static const char *const names[] = {"cudnnCreate", "curl_easy_init", "cuInit", "cuMemAlloc_v2",
                                        "cuGetProcAddress_v2"};
    void *decoy = open_library(test_sibling_path("libdecoy.so"), RTLD_LOCAL);
    void *maths = open_library("libm.so.6", RTLD_LOCAL);
    for (int with_driver = 0; with_driver < 2; with_driver++) {
        for (size_t i = 0; i < TEST_COUNT(names); i++) {
            CHECK_MSG(strstr(file_of(dlsym(decoy, names[i])), "libdecoy.so"), "%s", names[i]);
            CHECK_MSG(!dlsym(maths, names[i]) && dlerror(), "%s", names[i]);
        }
        open_simulator(RTLD_GLOBAL);
    }
}

static void check_found(void *handle, const char *name)
{
    CHECK(!dlsym(handle, "no_such_symbol")); /* leaves an error for the next call to clear */
    CHECK_MSG(dlsym(handle, name), "no %s", name);
    const char *error = dlerror();
    CHECK_MSG(!error, "finding %s left the error '%s'", name, error);
}

static void check_missing(void *handle, const char *name)
{
    CHECK_MSG(!dlsym(handle, name), "%s was found", name);
    const char *error = dlerror();
    CHECK_MSG(error && strstr(error, name), "missing %s left the error '%s'", name, error);
    CHECK(!dlerror());
}

/* Triton trusts dlerror rather than the pointer. */
static void errors_are_as_native(void)
{
    void *driver = open_simulator(RTLD_LOCAL);
    CHECK(!dlerror());
    check_found(driver, "cuLaunchKernelEx");
    check_found(driver, "cuGetProcAddress_v2");
    check_found(driver, "cuDeviceGetName");
    check_found(RTLD_DEFAULT, "malloc");
    check_missing(driver, "cuNoSuchCall");
    check_missing(driver, "nothing_of_the_kind");
    check_missing(RTLD_DEFAULT, "cudnnCreate");
    for (int flags = 0; flags <= RTLD_DEEPBIND; flags += RTLD_DEEPBIND) {
        CHECK(!dlopen("libno-such-library.so", RTLD_NOW | flags));
        const char *error = dlerror();
        CHECK(error && strstr(error, "libno-such-library.so"));
        CHECK(dlopen("libm.so.6", RTLD_NOW | flags) && !dlerror());
    }
}

/* Programs ask this to learn whether there is a GPU. */
static void no_driver_no_symbols(void)
{
    check_missing(RTLD_DEFAULT, "cuInit");
    check_missing(RTLD_DEFAULT, "cuMemAlloc_v2");
    check_missing(open_library(NULL, RTLD_LOCAL), "cuGetProcAddress_v2");
    CHECK(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static void check_search(struct layer caller, int flags)
{
    static int made;
    const char *by_runpath = text_of("lib%d.so", made++), *by_origin = text_of("lib%d.so", made++);
    scratch_copy(test_sibling_path("libdecoy.so"), text_of("home/private/%s", by_runpath));
    scratch_copy(test_sibling_path("libdecoy.so"), text_of("home/%s", by_origin));
    CHECK(!dlopen(by_runpath, RTLD_NOW | flags));
    CHECK_MSG(caller.dlopen(by_runpath, RTLD_NOW | flags), "flags %#x: %s", flags, dlerror());
    CHECK_MSG(caller.dlopen(text_of("$ORIGIN/%s", by_origin), RTLD_NOW | flags), "flags %#x: %s",
              flags, dlerror());
}

static void dlopen_searches_from_the_caller(void)
{
    /* The loader remembers a directory that was missing. */
    write_file(test_scratch_path("home/private/empty"), "");
    struct layer caller = layer_open("home/layer.so", RTLD_LOCAL);
    for (int with_driver = 0; with_driver < 2; with_driver++) {
        check_search(caller, RTLD_LOCAL);
        check_search(caller, RTLD_DEEPBIND);
        open_simulator(RTLD_LOCAL);
    }
}

const struct test_case lookup_cases[] = {
    {.name = "lookup/next-is-relative-to-the-caller", .run = next_is_relative_to_the_caller},
    {.name = "lookup/default-includes-the-callers-scope",
     .run = default_includes_the_callers_scope},
    {.name = "lookup/handles-are-respected", .run = handles_are_respected},
    {.name = "lookup/errors-are-as-native", .run = errors_are_as_native},
    {.name = "lookup/no-driver-no-symbols", .run = no_driver_no_symbols},
    {.name = "lookup/dlopen-searches-from-the-caller", .run = dlopen_searches_from_the_caller},
    {0},
};
