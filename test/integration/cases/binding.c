/* Libraries that reach the driver in ways of their own. */
#include "caller.h"
#include "cases.h"
#include "job.h"

#include <dlfcn.h>
#include <string.h>

#define UNSEEN "may call the driver unseen"

/* An unload shifts the plugin's place in the loader's list. */
static void rebinding_survives_a_dlclose(void)
{
    job_needs_simulator("a launch past the gate could fault");
    job_open();
    void *earlier = open_library(test_sibling_path("libdecoy.so"), RTLD_LOCAL);
    void *plugin = open_fixture(CALLER_FIXTURE, "deep.so", RTLD_DEEPBIND);
    CHECK(dlclose(earlier) == 0);
    __typeof__(&caller_import) import = need_symbol(plugin, "caller_import");
    CHECK_MSG(strcmp(file_of(import()), preload_path()) == 0, "bound to %s", file_of(import()));
    run_small_job();
    CHECK_EQ(count_messages(UNSEEN), 0);
}

/* A plugin that registers itself from its constructor needs no dlsym, and so is never rebound. */
static void plugin_with_no_dlsym_stops_moves(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    open_fixture(CALLER_FIXTURE, "deep.so", RTLD_DEEPBIND);
    buffer_retire(overflow.ballast);
    AWAIT(count_messages(UNSEEN) || in_hbm(overflow.spilled), sleep_ms(5));
    heat_at_length(overflow.spilled);
    CHECK_EQ(in_hbm(overflow.spilled), 0);
    CHECK_EQ(count_messages("deep.so " UNSEEN), 1);
    buffer_retire(overflow.spilled);
}

/* The preload's cuInit hides the stub's, in a process that has not loaded the driver. */
static void lazy_stub_still_loads_the_driver(void)
{
    char *output = run_shell(text_of("'%s'", test_sibling_path("lazy-program")));
    CHECK_MSG(strstr(output, "cuInit 0\n") && strstr(output, "status 0"), "%s", output);
}

const struct test_case binding_cases[] = {
    {.name = "binding/deepbind-after-a-dlclose", .run = rebinding_survives_a_dlclose},
    {.name = "binding/deepbind-with-no-dlsym", .run = plugin_with_no_dlsym_stops_moves},
    {.name = "binding/lazy-stub", .run = lazy_stub_still_loads_the_driver},
    {0},
};
