/* Repeats each case that does not depend on the engine under the managed one, as managed/NAME. */
#include "cases.h"
#include "process.h"

#include <fnmatch.h>
#include <stdlib.h>

static const char *const not_repeated[] = {
    /* No engine starts. */
    "*-engine-off",
    "setting/bad-*",
    /* Registered memory stands in for host handles, which only the mapped engine uses. */
    "*registered-memory*",
};

static bool is_repeated(const struct test_case *test)
{
    for (size_t i = 0; i < TEST_COUNT(not_repeated); i++)
        if (fnmatch(not_repeated[i], test->name, 0) == 0)
            return false;
    return !test->managed;
}

const struct test_case *cases_on_managed(const struct test_case *const *tables)
{
    static struct test_case twins[256];
    size_t count = 0;
    for (; *tables; tables++) {
        for (const struct test_case *test = *tables; test->name; test++) {
            if (!is_repeated(test))
                continue;
            CHECK(count + 1 < TEST_COUNT(twins));
            twins[count] = *test;
            twins[count].name = text_of("managed/%s", test->name);
            twins[count++].managed = true;
        }
    }
    return twins;
}
