#include "sampler/blocks.h"
#include "base/size.h"
#include "sampler/layouts.h"
#include "sampler/uses.h"
#include "tiers/device.h"

#include <criterion/criterion.h>

#define SCORES 5
#define OTHER 9
#define LIST (12 | SUBJECT_KERNEL | SUBJECT_LIST)
#define BLOCK (600 * MIB)

static struct device device = {.capacity = 8 * GIB};
static struct range range;
static struct allocation blocks[4];

static const struct allocation *block_new(uint64_t bytes)
{
    static uint64_t count;
    struct allocation *block = &blocks[count++];
    *block = (struct allocation){.address = count << 40, .bytes = bytes, .id = count};
    block->device = &device;
    block->range = &range;
    index_insert(block);
    uses_get(block, block->address + 16 * MIB, OTHER, 0);
    return block;
}

static bool fills(uint64_t subject, size_t place, const struct allocation *block)
{
    struct use *use = uses_get(block, block->address, subject, 0);
    blocks_note_operand(use, place);
    return uses_extent(use, block, 0, &(uint64_t){0}) == block->bytes;
}

static bool launch_fills(uint64_t subject, size_t place, const struct allocation *block)
{
    blocks_begin_launch();
    return fills(subject, place, block);
}

Test(blocks, only_the_first_launch_fills_a_new_block)
{
    const struct allocation *block = block_new(BLOCK);
    cr_expect(launch_fills(SCORES, 2, block));
    cr_expect_not(launch_fills(OTHER, 2, block));
}

Test(blocks, a_launch_may_have_two_new_ones)
{
    const struct allocation *first = block_new(BLOCK), *second = block_new(BLOCK / 2);
    cr_expect(launch_fills(SCORES, 1, second));
    cr_expect(fills(SCORES, 2, first));
}

Test(blocks, its_tensor_fills_any_block_of_that_size)
{
    const struct allocation *same = block_new(BLOCK), *again = block_new(BLOCK);
    const struct allocation *larger = block_new(2 * BLOCK);
    launch_fills(SCORES, 2, block_new(BLOCK));
    cr_expect(launch_fills(SCORES, 2, same));
    cr_expect_not(launch_fills(SCORES, 0, again));
    cr_expect_not(launch_fills(SCORES, 2, larger));
}

Test(blocks, uploads_lists_and_arenas_say_nothing)
{
    const struct allocation *uploaded = block_new(BLOCK);
    blocks_note_copy(uploaded);
    cr_expect_not(launch_fills(SCORES, 0, uploaded));
    cr_expect_not(launch_fills(LIST, 0, block_new(BLOCK)));
    cr_expect_not(launch_fills(SCORES, 0, block_new(device.capacity / 2)));
    cr_expect_not(launch_fills(SCORES, 0, block_new(20 * MIB)));
}

Test(blocks, scratch_in_a_large_block_is_about_as_large_as_in_its_own)
{
    const struct allocation *own = block_new(30 * MIB), *large = block_new(BLOCK);
    launch_fills(SCORES, 1, own);
    struct use *moved = uses_get(large, large->address + 30 * MIB, SCORES, 0);
    blocks_note_operand(moved, 1);
    cr_expect_eq(blocks_most_bytes(moved, 1, large), 60 * MIB);
    cr_expect_eq(blocks_most_bytes(moved, 0, large), UINT64_MAX);
    cr_expect_eq(blocks_most_bytes(uses_get(large, large->address, SCORES, 0), 1, large),
                 UINT64_MAX);
}
