#include "sampler/uses.h"
#include "tiers/device.h"

#include <criterion/criterion.h>

#define KERNEL 7
#define STRIDE 8192

#define START ((1ULL << 40) + (1 << 30))

static struct device card = {.capacity = 1 << 30};
static const struct allocation buffer = {
    .address = START, .bytes = 1ULL << 40, .id = 1, .device = &card};

static struct use *use_at(size_t place)
{
    return uses_get(&buffer, buffer.address + place * STRIDE, KERNEL, 0);
}

static uint64_t extent_of_sliced(struct allocation block)
{
    const uint64_t starts[] = {0, 3072, 6144, 57344, 1 << 20};
    uses_clear();
    for (size_t i = 0; i < sizeof starts / sizeof starts[0]; i++)
        uses_get(&block, block.address + starts[i], KERNEL, 0);
    return uses_extent(uses_get(&block, block.address, KERNEL, 0), &block, 0, &(uint64_t){0});
}

Test(uses, slices_of_a_row_do_not_end_a_tensor_but_small_neighbours_do)
{
    struct allocation block = {.address = START, .bytes = 20 << 20, .id = 1, .device = &card};
    cr_expect_eq(extent_of_sliced(block), 1 << 20);
    block.in_pool = true;
    cr_expect_eq(extent_of_sliced(block), 1 << 20);
    index_note_block(block.address + 6144);
    cr_expect_eq(extent_of_sliced(block), 6144);
    block = (struct allocation){.address = START, .bytes = 2 << 20, .id = 2, .device = &card};
    cr_expect_eq(extent_of_sliced(block), 6144);
}

static uint64_t extent_before(CUdeviceptr start, uint64_t bytes, uint64_t offset)
{
    struct allocation block = {.address = start, .bytes = bytes, .id = 1, .device = &card};
    uses_clear();
    uses_get(&block, start + offset, KERNEL, 0);
    return uses_extent(uses_get(&block, start, KERNEL, 0), &block, 0, &(uint64_t){0});
}

/* As PyTorch's structures had them, in the middle of weights. */
Test(uses, half_overwritten_pointers_do_not_end_a_tensor)
{
    const uint64_t weight = 86 << 20, arena = 512 << 20, inside = 12 << 20;
    cr_expect_eq(extent_before(START, weight, inside), inside);
    cr_expect_eq(extent_before(START, weight, inside + 0x100), weight);
    cr_expect_eq(extent_before((1ULL << 40) - inside, weight, inside), weight);
    cr_expect_eq(extent_before(START, arena, inside + 0x100), inside + 0x100);
}

Test(uses, garbage_in_a_list_ends_only_what_else_is_in_one)
{
    struct use *weight = use_at(0), *garbage = use_at(100), *more = use_at(200);
    use_at(300);
    garbage->is_suspect = more->is_suspect = true;
    cr_expect_eq(uses_extent(weight, &buffer, 0, &(uint64_t){0}), 300 * STRIDE);
    cr_expect_eq(uses_extent(garbage, &buffer, 0, &(uint64_t){0}), 100 * STRIDE);
}

Test(uses, a_flood_of_new_pointers_displaces_none_that_is_in_use)
{
    enum {
        REGULARS = 500,
        EACH_ROUND = 1000
    };
    size_t next = REGULARS + 1;
    struct use *waiting = use_at(REGULARS);
    waiting->launches = 1;
    for (size_t round = 0; round < 200; round++) {
        for (size_t i = 0; i < EACH_ROUND; i++)
            cr_assert(use_at(next++), "the table is full in round %zu", round);
        for (size_t i = 0; i < REGULARS; i++) {
            cr_assert_eq(use_at(i)->marked, round > 0, "pointer %zu in round %zu", i, round);
            use_at(i)->marked = 1;
        }
        uses_trim();
    }
    cr_expect_eq(use_at(REGULARS), waiting);
    cr_expect_eq((unsigned)waiting->launches, 1);
}

Test(uses, a_full_table_refuses_and_a_cleared_one_has_all_its_room)
{
    size_t room = 0, again = 0;
    for (struct use *use; (use = use_at(room)); room++)
        use->marked = 1;
    cr_expect_gt(room, 40000);
    uses_clear();
    for (struct use *use; (use = use_at(again)); again++)
        cr_assert_eq(use->marked, 0);
    cr_expect_eq(again, room);
}
