#include "policy/idling.h"
#include "base/size.h"

#include <criterion/criterion.h>

#define CHUNK (32 * MIB)
#define RATE 50e9
#define COUNT(array) (sizeof(array) / sizeof(array)[0])

/* Launches of weights, each after nine small ones. Returns the numbers of the covers as bits. */
static uint64_t covers_of(size_t count, double between, double busy)
{
    struct idling idling = {0};
    uint64_t found = 0;
    for (uint64_t i = 0; i < count; i++) {
        struct interlude before = {between, 9, busy, .is_unknown = false};
        struct cover cover = idling_follow(&idling, before, (struct cover){i, CHUNK}, RATE);
        found |= (uint64_t)(cover.bytes > 0) << cover.address;
    }
    return found;
}

/* Half of a chunk's 0.67 ms is three waits of 0.14. */
Test(idling, a_cover_comes_before_the_waits_that_it_hides)
{
    cr_expect_eq(covers_of(10, 220e-6, 20e-6), 0x49);
}

Test(idling, neither_work_nor_a_pause_is_a_wait)
{
    cr_expect_eq(covers_of(40, 50e-6, 0), 0);
    cr_expect_eq(covers_of(40, 900e-6, 880e-6), 0);
    cr_expect_eq(covers_of(40, 5e-3, 0), 0);
}

static void follow_for_long(struct idling *idling, double between)
{
    for (int i = 0; i < 2000; i++)
        idling_follow(idling, (struct interlude){between, 9, 20e-6, .is_unknown = false},
                      (struct cover){0}, RATE);
}

Test(idling, the_pace_is_of_launches_that_have_no_lead)
{
    struct idling idling = {0};
    follow_for_long(&idling, 220e-6);
    cr_expect_float_eq(idling_pace(&idling), 22e-6, 1e-7);
    follow_for_long(&idling, 5e-3);
    idling_get_ahead(&idling, 1e-3);
    follow_for_long(&idling, 20e-6);
    cr_expect_float_eq(idling_pace(&idling), 22e-6, 1e-7);
}

Test(idling, one_hiccup_is_no_slow_thread)
{
    struct idling idling = {0};
    for (int i = 0; i < 2; i++)
        idling_follow(&idling, (struct interlude){900e-6, 9, 20e-6, .is_unknown = false},
                      (struct cover){0}, RATE);
    cr_expect_eq(idling_pace(&idling), 0);
    follow_for_long(&idling, 20e-6);
    cr_expect_lt(idling_pace(&idling), 1e-7);
}

/* As a step's last weights are, whose result the thread then waits for. */
Test(idling, what_is_launched_into_a_long_queue_covers_nothing)
{
    struct idling idling = {0};
    idling_follow(&idling, (struct interlude){20e-6, 9, 20e-6, .is_unknown = false},
                  (struct cover){1, CHUNK}, RATE);
    for (int i = 0; i < 10; i++) {
        struct interlude wait = {220e-6, 9, 20e-6, .is_unknown = false};
        cr_expect_eq(idling_follow(&idling, wait, (struct cover){0}, RATE).bytes, 0);
    }
}

/* Of steps with so many layers off the card, after each of which the GPU is found idle. */
static bool seems_to_keep_syncing(uint64_t layers)
{
    struct idling idling = {0};
    for (uint64_t i = 1; i <= 8 * layers; i++) {
        idling_get_ahead(&idling, 2e-3);
        struct interlude before = {i % layers ? 20e-6 : 220e-6, 9, 20e-6, .is_unknown = false};
        idling_follow(&idling, before, (struct cover){0}, RATE);
    }
    return idling_keeps_syncing(&idling);
}

Test(idling, a_sync_in_each_layer_is_told_from_one_in_each_step)
{
    cr_expect(seems_to_keep_syncing(1));
    cr_expect_not(seems_to_keep_syncing(30));
}

static struct candidate chunk(bool resident, float heat, uint64_t bytes)
{
    return (struct candidate){.resident = resident, .heat = heat, .bytes = bytes};
}

static uint64_t moving(struct candidate *all, size_t count, uint64_t spilled)
{
    for (uint32_t i = 0; i < count; i++)
        all[i].index = i;
    size_t moves = idling_decide(all, count, spilled, UINT64_MAX);
    uint64_t bits = 0;
    for (size_t i = 0; i < count && moves; i++)
        bits |= (uint64_t)(all[i].verdict == VERDICT_SPREAD) << all[i].index;
    cr_expect_eq((size_t)__builtin_popcountll(bits), moves);
    return bits;
}

Test(idling, no_cover_leaves_for_what_is_cooler)
{
    struct candidate all[] = {
        chunk(true, 5, CHUNK),     chunk(true, 4, CHUNK),  chunk(true, 1, CHUNK),
        chunk(false, 3.5F, CHUNK), chunk(false, 4, CHUNK), chunk(false, 3, CHUNK / 2),
        chunk(false, 0, CHUNK),    chunk(false, 9, CHUNK),
    };
    all[7].probed = true;
    cr_expect_eq(moving(all, COUNT(all), 5 * CHUNK), 1 << 1 | 1 << 4);
    cr_expect_eq(moving(NULL, 0, CHUNK), 0);
}

Test(idling, covers_make_room_for_chunks_of_other_sizes)
{
    struct candidate all[] = {
        chunk(true, 4, CHUNK / 2), chunk(true, 4, CHUNK / 2), chunk(true, 4, CHUNK / 2),
        chunk(false, 4, CHUNK),    chunk(false, 4, CHUNK),
    };
    uint64_t moved = moving(all, COUNT(all), 2 * CHUNK);
    cr_expect_eq(moved & 7, 1 << 0 | 1 << 1);
    cr_expect_eq(__builtin_popcountll(moved), 3);
}

Test(idling, a_cover_that_has_just_had_its_turn_is_no_hotter)
{
    for (int later = 0; later < 2; later++) {
        struct candidate all[] = {chunk(true, 4, CHUNK), chunk(false, 3, CHUNK)};
        all[later].idle = 0.02F;
        cr_expect_eq(moving(all, COUNT(all), CHUNK), later ? 3 : 0);
    }
}

Test(idling, a_plan_waits_while_the_lap_reaches_more_entrants)
{
    struct idling idling = {0};
    struct candidate all[7];
    for (size_t i = 0; i < COUNT(all); i++)
        all[i] = chunk(i < 3, i < 4 ? 3 : 2, CHUNK);
    cr_expect(idling_awaits_entrants(&idling, all, COUNT(all)));
    cr_expect_not(idling_awaits_entrants(&idling, all, COUNT(all)), "no more have come");
    all[4].heat = all[5].heat = 3;
    cr_expect_not(idling_awaits_entrants(&idling, all, COUNT(all)), "there are enough");
}

Test(idling, too_few_spilled_chunks_are_shared_out)
{
    struct candidate all[8];
    for (size_t i = 0; i < COUNT(all); i++)
        all[i] = chunk(i < 6, 4, CHUNK);
    cr_expect_eq(moving(all, COUNT(all), 2 * CHUNK), 1 << 0 | 1 << 3 | 1 << 6 | 1 << 7);
}

Test(idling, a_slight_gain_moves_nothing)
{
    struct candidate all[] = {chunk(true, 4, CHUNK), chunk(false, 4, CHUNK)};
    cr_expect_eq(moving(all, COUNT(all), 100 * CHUNK), 0);
}
