#include "sampler/operands.h"
#include "base/size.h"
#include "tiers/device.h"

#include <criterion/criterion.h>

#define PRODUCT 5
#define POINTWISE 9
#define WEIGHT (86 * MIB)

static struct device card = {.capacity = 8 * GIB};
static struct allocation block = {
    .address = 1ULL << 40, .bytes = 3 * WEIGHT, .id = 1, .device = &card};

/* Three weights side by side. Another launch is given a pointer into the second, just after it. */
static uint64_t second_weight(bool is_reread, uint64_t last_weight)
{
    struct reach lap[] = {
        {0, WEIGHT, .subject = PRODUCT, .rereads = true},
        {WEIGHT, 36 * MIB, .subject = PRODUCT, .rereads = true},
        {WEIGHT + 36 * MIB, last_weight - WEIGHT - 36 * MIB, .subject = POINTWISE,
         .rereads = is_reread},
        {last_weight, MIB, .subject = PRODUCT, .rereads = true},
    };
    uint64_t most[4];
    block.bytes = last_weight + MIB;
    index_insert(&block);
    for (uint32_t i = 0; i < 4; i++) {
        lap[i].address += block.address;
        lap[i].cue = lap[i].rereads;
        lap[i].launch = i;
        most[i] = 4 * lap[i].bytes;
        uses_get(&block, lap[i].address, lap[i].subject, 0)->marked = i + 1;
    }
    operands_compare(lap, 4, most, 0);
    return lap[1].bytes;
}

Test(operands, a_stray_pointer_does_not_end_a_weight)
{
    cr_expect_eq(second_weight(false, 2 * WEIGHT), WEIGHT);
}

Test(operands, a_neighbour_that_is_reread_does)
{
    cr_expect_eq(second_weight(true, 2 * WEIGHT), 36 * MIB);
}

Test(operands, so_does_one_past_which_it_would_be_of_another_size)
{
    cr_expect_eq(second_weight(false, 2 * WEIGHT - 8 * MIB), 36 * MIB);
}
