#include "base/size.h"
#include "support.h"

#include <criterion/criterion.h>
#include <string.h>

static char reason[400];

static bool parse(const char *typed, struct size *size)
{
    struct text why = text_in(reason, sizeof reason);
    return size_parse(span_of(typed), size, &why);
}

Test(size, reads_what_people_type)
{
    static const struct {
        const char *typed;
        uint64_t bytes; /* where the whole is 10 GiB */
    } cases[] = {
        {"512M", 512 * MIB},
        {"512mb", 512 * MIB},
        {"512 MiB", 512 * MIB},
        {"512Mi", 512 * MIB},
        {"0.5G", 512 * MIB},
        {".5g", 512 * MIB},
        {" 512m ", 512 * MIB},
        {"\"512M\"\r", 512 * MIB},
        {"512\u00a0MB", 512 * MIB},
        {"536870912", 512 * MIB},
        {"1.5g", 1536 * MIB},
        {"016G", 16 * GIB},
        {"2T", 2048 * GIB},
        {"64k", 64 * KIB},
        {"16B", 16},
        {"0", 0},
        {"9007199254740993", 9007199254740993},
        {"80%", 8 * GIB},
        {"12.5 %", 1280 * MIB},
        {"100%", 10 * GIB},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct size size;
        cr_assert(parse(cases[i].typed, &size), "%s: %s", cases[i].typed, reason);
        cr_expect_eq(size_resolve(size, 10 * GIB), cases[i].bytes, "%s", cases[i].typed);
    }
}

Test(size, refuses_the_rest_with_the_cause)
{
    static const char *const cases[][2] = {
        {"-1G", "expected a size"},
        {"12Q", "expected a size"},
        {"", "expected a size"},
        {"G", "expected a size"},
        {".G", "expected a size"},
        {"1,5G", "expected a size"},
        {"1.2.3G", "expected a size"},
        {"1e9", "expected a size"},
        {"0x10G", "expected a size"},
        {"1 6G", "expected a size"},
        {"16iB", "expected a size"},
        {"16GG", "expected a size"},
        {"99999999999T", "too large"},
        {"18446744073709551617", "too large"},
        {"101%", "over 100%"},
        {"16", "did you mean 16G?"},
        {"81559", "did you mean 81559M?"},
        {"0.8", "did you mean 80% or 0.8G?"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct size size = {.kind = SIZE_UNSET};
        cr_expect_not(parse(cases[i][0], &size), "%s", cases[i][0]);
        cr_expect(strstr(reason, cases[i][1]), "%s: %s", cases[i][0], reason);
        cr_expect_eq(size.kind, SIZE_UNSET);
    }
}

Test(size, unset_is_the_whole)
{
    cr_expect_eq(size_resolve((struct size){.kind = SIZE_UNSET}, 12345), 12345);
}

Test(size, is_shown_in_the_nearest_unit)
{
    cr_expect_str_eq(size_format(0).text, "0 B");
    cr_expect_str_eq(size_format(1023).text, "1023 B");
    cr_expect_str_eq(size_format(512 * MIB).text, "512 MiB");
    cr_expect_str_eq(size_format(1536 * MIB).text, "1.5 GiB");
    cr_expect_str_eq(size_format(GIB - 1).text, "1 GiB");
    cr_expect_str_eq(size_format(UINT64_MAX).text, "16 EiB");
}

Test(size, reads_back_what_it_spells)
{
    uint64_t state = 1;
    for (int i = 0; i < 2000; i++) {
        uint64_t number = random_next(&state);
        struct size size = {.kind = SIZE_BYTES, .bytes = (number << number % 61) >> (2 + i % 60)};
        if (i % 3 == 0)
            size = (struct size){.kind = SIZE_SHARE, .share = (double)(number % 100001) / 100000};
        char buffer[64];
        struct text spelt = text_in(buffer, sizeof buffer);
        size_spell(size, &spelt);
        struct size again;
        cr_assert(parse(buffer, &again), "%s: %s", buffer, reason);
        cr_assert_eq(size_resolve(again, 100000), size_resolve(size, 100000), "%s", buffer);
    }
}
