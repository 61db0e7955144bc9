/* Which words among a kernel's arguments count as pointers. The values are ones that cuBLAS and
 * PyTorch passed on an H100. */
#include "base/size.h"
#include "sampler/layouts.h"
#include "sampler/uses.h"
#include "tiers/device.h"

#include <criterion/criterion.h>

#define WEIGHTS 0x302000000
#define OUTPUT 0x4e0000000

static struct range range;
static struct device card = {.capacity = 8 * GIB};
static struct allocation allocations[] = {
    {.address = WEIGHTS, .bytes = 6 * GIB, .id = 1, .range = &range, .device = &card},
    {.address = OUTPUT, .bytes = 256 * MIB, .id = 2, .range = &range, .device = &card},
    {.address = 0x500000000, .bytes = 2 * MIB, .id = 3, .range = &range, .device = &card},
};

static void allocate(void)
{
    for (size_t i = 0; i < sizeof allocations / sizeof allocations[0]; i++)
        index_insert(&allocations[i]);
}

TestSuite(arguments, .init = allocate);

Test(arguments, an_operand_counts_once_and_a_constant_never)
{
    uint64_t words[] = {0x4e38e38e4, WEIGHTS, OUTPUT, 512, WEIGHTS, WEIGHTS, 0x3cccccccd, OUTPUT};
    size_t bytes = sizeof words;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     CU_LAUNCH_PARAM_END};
    uint64_t found[8];
    cr_assert_eq(layouts_scan(NULL, &(struct kernel_call){.extra = extra}, found, 8).count, 2);
    cr_expect_eq(found[0], WEIGHTS);
    cr_expect_eq(found[1], OUTPUT);
    cr_expect_eq(layouts_scan(NULL, &(struct kernel_call){.extra = extra}, found, 1).count, 1);
}

Test(arguments, two_small_integers_are_no_pointer)
{
    cr_expect_null(uses_target(0x400001000));
    cr_expect_eq(uses_target(0x400200000), &allocations[0]);
    cr_expect_eq(uses_target(0x500000000), &allocations[2]);
}

Test(arguments, an_extent_ends_at_the_next_pointer_in_use)
{
    const struct allocation *model = &allocations[0];
    struct use *first = uses_get(model, WEIGHTS, 1, 10);
    uses_get(model, WEIGHTS + 8 * MIB, 2, 1); /* long ago */
    uses_get(model, WEIGHTS + 16 * MIB, SUBJECT_UPLOAD_END, 1);
    uses_get(model, WEIGHTS + 32 * MIB, 2, 10);
    uint64_t likely;
    cr_expect_eq(uses_extent(first, model, 10, &likely), 32 * MIB);
    cr_expect_eq(likely, 16 * MIB);
}

Test(arguments, the_table_is_bounded_even_while_launches_wait)
{
    size_t kept = 0;
    for (uint64_t i = 0; i < 200000; i++) {
        struct use *use = uses_get(&allocations[0], WEIGHTS + 512 * i, 1, 0);
        if (use)
            use->launches = 1;
        kept += use != NULL;
    }
    cr_expect_geq(kept, 32768);
    cr_expect_leq(kept * sizeof(struct use), 8 * MIB);
}

static uint64_t subject_of(uint64_t weights, uint64_t tokens, size_t bytes)
{
    uint64_t words[512] = {weights, tokens}, found[8];
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     CU_LAUNCH_PARAM_END};
    return layouts_scan(NULL, &(struct kernel_call){.extra = extra}, found, 8).subject;
}

Test(arguments, launches_differ_by_the_magnitudes_of_their_numbers)
{
    cr_expect_eq(subject_of(WEIGHTS, 600, 16), subject_of(OUTPUT, 1000, 16));
    cr_expect_neq(subject_of(WEIGHTS, 600, 16), subject_of(WEIGHTS, 1, 16));
    cr_expect_not(subject_of(WEIGHTS, 1, 16) & SUBJECT_LIST);
    cr_expect(subject_of(WEIGHTS, 1, 4096) & SUBJECT_LIST);
    cr_expect_eq(subject_of(WEIGHTS, 600, 4096), subject_of(WEIGHTS, 1, 4096));
}

Test(arguments, garbage_makes_few_kinds_of_launch)
{
    cr_expect_eq(subject_of(WEIGHTS, 0x7c3a91f2, 16), subject_of(WEIGHTS, 0x0b3a91f2, 16));
    uint64_t decode = subject_of(WEIGHTS, 1, 16), last = 0;
    size_t changes = 0;
    for (int i = 0; i < 24 * 8; i++) {
        uint64_t subject = subject_of(WEIGHTS, 1ULL << i % 24 | 1ULL << (40 + i / 24 % 6), 16);
        changes += subject != last;
        last = subject;
    }
    cr_expect_leq(changes, 40);
    cr_expect_eq(subject_of(WEIGHTS, 1, 16), decode);
}
