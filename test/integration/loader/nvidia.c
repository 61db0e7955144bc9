/* Lookups in NVIDIA's own libcuda, which answers them with no card and before cuInit. */
#include "loader.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* What allocates, frees or submits work, judged from the names alone. */
static const char *const must_be_hooked[] = {
    "cuMemAlloc*",
    "cuMem@(Create|HostAlloc)",
    "cu?(Mipmapped)Array?(3D)Create*",
    "cuMemFree?(_v2|Async*)",
    "cuMemcpy*",
    "cuMemset*",
    "cuMemBatchDecompress*",
    "cuLaunch*",
    "cuGraph@(Launch|Upload)*",
    "cuStream@(WriteValue|WaitValue|BatchMemOp|BeginCapture|EndCapture|AddCallback)*",
    "cuGetProcAddress*",
    NULL,
};

struct driver {
    void *handle;
    struct names names;
    void **native, **ours; /* by dlsym, for each name */
};

static bool is_in_preload(const void *address)
{
    static const char *preload;
    preload = preload ? preload : preload_path();
    return strcmp(file_of(address), preload) == 0;
}

static struct driver driver_open(void)
{
    const char *path = need_download("TEST_NVIDIA_DRIVER");
    struct driver driver = {.handle = open_library(path, RTLD_LOCAL)};
    struct names exports = object_read(path).exports;
    for (size_t i = 0; i < exports.count; i++)
        if (name_matches(exports.all[i], (const char *[]){"cu[[:upper:]]*", NULL}))
            names_add(&driver.names, exports.all[i]);
    CHECK(driver.names.count > 500);
    driver.native = calloc(driver.names.count, sizeof(void *));
    driver.ours = calloc(driver.names.count, sizeof(void *));
    CHECK(driver.native && driver.ours);
    for (size_t i = 0; i < driver.names.count; i++) {
        driver.native[i] = unhooked_dlsym(driver.handle, driver.names.all[i]);
        driver.ours[i] = need_symbol(driver.handle, driver.names.all[i]);
    }
    return driver;
}

static void by_dlsym(void)
{
    static struct driver driver;
    driver = driver_open();
    void *preload = open_library(preload_path(), RTLD_NOLOAD);
    size_t hooked = 0;
    for (size_t i = 0; i < driver.names.count; i++) {
        const char *name = driver.names.all[i];
        void *exported = unhooked_dlsym(preload, name);
        hooked += is_in_preload(driver.ours[i]);
        EXPECT_MSG(is_in_preload(driver.ours[i]) || driver.ours[i] == driver.native[i],
                   "%s is neither ours nor the driver's", name);
        EXPECT_MSG(is_in_preload(driver.ours[i]) || !name_matches(name, must_be_hooked),
                   "%s bypasses the library", name);
        EXPECT_MSG(!exported || driver.ours[i] == exported, "%s is not its own hook", name);
        for (size_t k = 0; k < i; k++)
            EXPECT_MSG(driver.ours[k] != driver.ours[i] || driver.native[k] == driver.native[i],
                       "%s and %s share a hook", driver.names.all[k], name);
    }
    test_figure("hooked", (double)hooked);
    CHECK_EQ(count_messages(""), 0);
    CHECK_EQ(count_threads(), 1);
}

struct query {
    const char *name;
    int version;
    cuuint64_t flags;
};

struct reply {
    CUresult result;
    void *function;
    CUdriverProcAddressQueryResult status;
};

static struct reply ask(void *look_up, bool second_form, struct query query)
{
    CUresult (*first)(const char *, void **, int, cuuint64_t) = look_up;
    __typeof__(&cuGetProcAddress) second = look_up;
    struct reply reply = {0};
    reply.result =
        second_form ? second(query.name, &reply.function, query.version, query.flags, &reply.status)
                    : first(query.name, &reply.function, query.version, query.flags);
    return reply;
}

/* What dlsym gives for the very variant that the driver chose. */
static bool is_same_variant(const struct driver *driver, void *native, void *ours)
{
    bool exported = false;
    for (size_t i = 0; i < driver->names.count; i++) {
        if (driver->native[i] == native && driver->ours[i] == ours)
            return true;
        exported |= driver->native[i] == native;
    }
    return !exported && (native ? is_in_preload(ours) : !ours);
}

/* Returns how many of the lookups found something. */
static size_t check_name(const struct driver *driver, const char *name, bool second_form)
{
    const char *form = second_form ? "cuGetProcAddress_v2" : "cuGetProcAddress";
    void *native_form = unhooked_dlsym(driver->handle, form);
    void *our_form = need_symbol(driver->handle, form);
    size_t found = 0;
    for (int version = 1000; version <= 14000; version += version % 1000 == 90 ? 910 : 10) {
        for (cuuint64_t flags = 0; flags <= 2; flags++) {
            struct query query = {name, version, flags};
            struct reply native = ask(native_form, second_form, query);
            struct reply ours = ask(our_form, second_form, query);
            CHECK_MSG(ours.result == native.result && ours.status == native.status &&
                          is_same_variant(driver, native.function, ours.function),
                      "%s(%s, %d, %d) is wrong", form, name, version, (int)flags);
            found += native.function != NULL;
        }
    }
    return found;
}

static void by_get_proc_address(void)
{
    static struct driver driver;
    driver = driver_open();
    size_t found = 0;
    for (size_t i = 0; i < driver.names.count; i++)
        if (!strchr(driver.names.all[i], '_'))
            found += check_name(&driver, driver.names.all[i], false) +
                     check_name(&driver, driver.names.all[i], true);
    test_figure("lookups", (double)found);
    CHECK(found > 100000);
    CHECK_EQ(count_messages(""), 0);
}

/* Calling one of these would stop moves, so none may be in ordinary use. */
static void unknown_entries(void)
{
    static struct driver driver;
    driver = driver_open();
    struct names exports = object_read(preload_path()).exports;
    struct names simulated = object_read(test_sibling_path(SIMULATOR)).exports;
    char *list = text_of("%s", "");
    for (size_t i = 0; i < driver.names.count; i++) {
        const char *name = driver.names.all[i];
        if (driver.ours[i] == driver.native[i] || names_have(exports, name))
            continue;
        list = text_of("%s %s", list, name);
        EXPECT_MSG(!names_have(simulated, name), "%s is in ordinary use, but unknown", name);
    }
    test_answer("unknown", "%s", *list ? list + 1 : "none");
}

const struct test_case nvidia_cases[] = {
    {.name = "nvidia/dlsym", .run = by_dlsym},
    {.name = "nvidia/every-version-and-stream-flag", .run = by_get_proc_address},
    {.name = "nvidia/unknown-entries", .run = unknown_entries},
    {0},
};
