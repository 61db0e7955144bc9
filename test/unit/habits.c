#include "sampler/habits.h"
#include "base/size.h"
#include "sampler/layouts.h"

#include <criterion/criterion.h>

#define KERNEL 5
#define LINK_RATE 50e9

static struct operand off_card(uint64_t bytes)
{
    return (struct operand){bytes, .span = bytes, (double)bytes, (double)bytes / LINK_RATE,
                            .spilled = true};
}

static void timed(uint64_t bytes, double passes, enum clarity clarity)
{
    struct operand operand = off_card(bytes);
    habits_note(KERNEL, &operand, 1, passes * operand.seconds, clarity, clarity == TIMED_CROWDED);
}

static void expect_passes(double passes)
{
    cr_expect_float_eq(habits_passes(KERNEL, 0), passes, passes / 20);
}

Test(habits, scraps_do_not_outvote_whole_operands)
{
    timed(100 * MIB, 4, TIMED_CLEAR);
    for (int i = 0; i < 20; i++)
        timed(2 * MIB, 90, TIMED_CLEAR);
    expect_passes(4);
}

/* As when each launch reads a few of the experts that its pointer leads to. */
Test(habits, one_launch_that_was_held_up_does_not_outvote_those_that_stop_short)
{
    timed(800 * MIB, 3, TIMED_CLEAR);
    struct operand part = off_card(50 * MIB);
    part.extent = 800 * MIB;
    for (int i = 0; i < 2; i++)
        habits_note(KERNEL, &part, 1, part.seconds, TIMED_DOUBTED, false);
    cr_expect_not(habits_rereads(KERNEL));
}

Test(habits, a_list_of_small_tensors_does_not_speak_for_large_ones)
{
    const uint64_t list = KERNEL | SUBJECT_LIST;
    struct operand large = off_card(80 * MIB), small = off_card(MIB / 4);
    large.traffic /= 100;
    habits_note(list, &large, 1, large.seconds / 100, TIMED_CLEAR, false);
    for (int i = 0; i < 8; i++)
        habits_note(list, &small, 1, small.seconds, TIMED_CLEAR, false);
    cr_expect_float_eq(habits_find(list)->passes, 0.01, 0.001);
}

Test(habits, faults_on_a_small_operand_are_no_rereading)
{
    for (int i = 0; i < 20; i++)
        timed(MIB, 6, TIMED_DOUBTED);
    cr_expect_not(habits_rereads(KERNEL));
    for (int i = 0; i < 20; i++)
        timed(8 * MIB, 3, TIMED_DOUBTED);
    expect_passes(3);
}

Test(habits, one_wait_for_new_pages_is_no_rereading)
{
    timed(80 * MIB, 3000, TIMED_DOUBTED);
    cr_expect_not(habits_rereads(KERNEL));
    timed(80 * MIB, 16, TIMED_DOUBTED);
    expect_passes(16);
}

static void list_timed(double passes, int count)
{
    struct operand operand = off_card(80 * MIB);
    while (count--)
        habits_note(KERNEL | SUBJECT_LIST, &operand, 1, passes * operand.seconds, TIMED_CLEAR,
                    false);
}

Test(habits, an_optimizers_waits_for_new_pages_are_no_rereading)
{
    list_timed(6, 3);
    cr_expect_not(habits_rereads(KERNEL | SUBJECT_LIST));
    list_timed(6, 2);
    cr_expect(habits_rereads(KERNEL | SUBJECT_LIST));
    list_timed(1.25, 1);
    cr_expect(habits_rereads(KERNEL | SUBJECT_LIST));
    list_timed(1.25, 2);
    cr_expect_not(habits_rereads(KERNEL | SUBJECT_LIST));
}

Test(habits, follow_a_change)
{
    for (int i = 0; i < 8; i++)
        timed(100 * MIB, 16, TIMED_CLEAR);
    for (int i = 0; i < 3; i++)
        timed(80 * MIB, 1, TIMED_CLEAR);
    timed(80 * MIB, 1, TIMED_CLEAR);
    expect_passes(1);
    cr_expect_not(habits_rereads(KERNEL));
}

Test(habits, what_staging_leaves_in_place_does_not_speak_for_the_rest)
{
    timed(100 * MIB, 16, TIMED_CLEAR);
    for (int i = 0; i < 8; i++)
        timed(100 * MIB, 1, TIMED_CROWDED);
    expect_passes(16);
}

Test(habits, a_first_slow_timing_counts_even_beside_moves)
{
    timed(8 * MIB, 200, TIMED_CROWDED);
    expect_passes(8);
}

Test(habits, a_wait_behind_moves_is_no_rereading)
{
    timed(8 * MIB, 1, TIMED_CLEAR);
    for (int i = 0; i < 20; i++)
        timed(8 * MIB, i % 4 ? 30 : 2, TIMED_CROWDED);
    cr_expect_not(habits_rereads(KERNEL));
}

Test(habits, a_launch_with_staged_chunks_corrects_a_guess_that_was_too_low)
{
    timed(32 * MIB, 1, TIMED_CLEAR);
    struct operand operand = off_card(32 * MIB);
    for (int i = 0; i < 8; i++)
        habits_note_staged(KERNEL, &operand, 1, 16 * operand.seconds);
    cr_expect(habits_rereads(KERNEL));
    expect_passes(8);
    for (int i = 0; i < 8; i++)
        habits_note_staged(KERNEL, &operand, 1, -1);
    expect_passes(8);
}

static void timed_with_input(double weights_passes, bool weights_spilled)
{
    struct operand operands[] = {off_card(80 * MIB), off_card(4 * MIB), off_card(4 * MIB)};
    for (size_t i = 0; i < 3; i++)
        operands[i].place = i;
    operands[0].spilled = weights_spilled;
    operands[0].seconds *= weights_spilled ? 1 : 1e-3;
    double seconds = weights_passes * operands[0].seconds + 20 * 2 * operands[1].seconds;
    habits_note(KERNEL, operands, 3, seconds, TIMED_CLEAR, false);
}

Test(habits, an_inputs_rereads_are_not_put_down_to_the_weights)
{
    timed_with_input(3, false);
    timed_with_input(3, true);
    expect_passes(3);
}

/* A head's output is off the card in the first step, and only its weights are in the next. */
Test(habits, a_second_slow_timing_counts_whichever_operands_were_off_the_card)
{
    struct operand both[] = {off_card(140 * MIB), off_card(110 * MIB)};
    both[1].place = 2;
    habits_note(KERNEL, both, 2, 6 * (both[0].seconds + both[1].seconds), TIMED_DOUBTED, false);
    cr_expect_not(habits_rereads(KERNEL));
    timed(140 * MIB, 10, TIMED_DOUBTED);
    expect_passes(10);
}

Test(habits, only_much_rereading_under_a_schedule_is_a_mishap)
{
    timed(100 * MIB, 16, TIMED_CLEAR);
    timed(100 * MIB, 16, TIMED_CLEAR);
    timed(100 * MIB, 2, TIMED_CROWDED);
    cr_expect_eq(habits_mishaps(), 0);
    timed(100 * MIB, 16, TIMED_CROWDED);
    cr_expect_eq(habits_mishaps(), 1);
}
