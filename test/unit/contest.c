#include "policy/contest.h"
#include "policy/verdict.h"

#include <criterion/criterion.h>

static struct contest contest;

/* The first lap is slow, as the moves that set a schedule up make it. */
static void run(double promised, double lap)
{
    contest_enter(&contest, promised);
    contest_time(&contest, 5 * lap);
    for (int i = 1; i < CONTEST_LAPS; i++)
        contest_time(&contest, lap);
}

Test(contest, a_challenger_must_promise_to_beat_the_measured_lap)
{
    cr_expect(contest_admits(&contest, 1000));
    run(50, 55);
    cr_expect_not(contest_admits(&contest, 54));
    cr_expect(contest_admits(&contest, 45));
    contest_time(&contest, 400);
    cr_expect(contest_admits(&contest, 54));
}

Test(contest, promises_that_are_too_gloomy_are_discounted_alike)
{
    run(200, 100);
    cr_expect(contest_admits(&contest, 180));
    cr_expect_not(contest_admits(&contest, 198));
}

Test(contest, a_small_saving_is_taken_only_once_the_loop_has_lasted)
{
    cr_expect(contest_repays(55, 35, 3, 200));
    cr_expect_not(contest_repays(55, 52, 3, 200));
    cr_expect(contest_repays(55, 52, 60, 200));
}

Test(contest, only_a_poor_start_is_mended_at_great_cost)
{
    cr_expect(contest_repays(55, 45, 0, 200));
    cr_expect_not(contest_repays(55, 50, 0, 200));
    cr_expect(contest_repays(55, 50, 0, 50));
    cr_expect_not(contest_repays(55, 50, 2, 50));
}

Test(contest, a_young_set_is_touched_up_only_if_that_repays_at_once)
{
    cr_expect(contest_is_early(55, 50, 0, 8));
    cr_expect(contest_is_early(55, 50, 3, 8));
    cr_expect_not(contest_is_early(55, 50, 3, 4));
    cr_expect_not(contest_is_early(55, 45, 3, 200));
    cr_expect_not(contest_is_early(55, 50, 4, 50));
}

Test(contest, a_schedule_that_runs_as_it_did_is_not_priced_higher)
{
    cr_expect_eq(contest_present_lap(&contest, 70), 70);
    run(50, 55);
    cr_expect_eq(contest_present_lap(&contest, 70), 55);
    cr_expect_eq(contest_present_lap(&contest, 52), 52);
    contest_time(&contest, 90);
    cr_expect_eq(contest_present_lap(&contest, 70), 70);
}

Test(contest, a_faster_challenger_stays)
{
    run(50, 80);
    run(48, 60);
    cr_expect_not(contest.is_lost);
    cr_expect(contest_admits(&contest, 47));
}

Test(contest, a_slower_challenger_loses_and_is_not_tried_again_until_there_is_news)
{
    run(50, 55);
    run(32, 65);
    cr_assert(contest.is_lost);
    contest_go_back(&contest);
    for (int i = 0; i < 10; i++) {
        cr_assert_not(contest_admits(&contest, 31));
        contest_time(&contest, i ? 55 : 150);
    }
    cr_expect_not(contest.is_lost);
    cr_expect(contest_admits(&contest, 25));
    contest_time(&contest, 70);
    contest_time(&contest, 70);
    cr_expect(contest_admits(&contest, 31));
}

Test(contest, a_champion_that_has_just_come_back_is_still_the_one_to_beat)
{
    run(50, 55);
    run(32, 65);
    contest_go_back(&contest);
    run(20, 65);
    cr_expect(contest.is_lost);
}

Test(contest, a_draw_stays_and_bars_its_like)
{
    run(15, 22);
    run(15, 22.3);
    for (int i = 0; i < 2 * CONTEST_MOST_LAPS; i++) {
        cr_assert_not(contest.is_lost);
        cr_assert_not(contest_admits(&contest, 14.5));
        contest_time(&contest, 22.3);
    }
}

Test(contest, uneven_laps_do_not_hide_a_slower_challenger)
{
    contest_enter(&contest, 52);
    for (int i = 0; i < 12; i++)
        contest_time(&contest, i % 2 ? 122 : 95);
    contest_enter(&contest, 42);
    for (int i = 0; i < CONTEST_MOST_LAPS; i++)
        contest_time(&contest, i % 2 ? 152 : 129);
    cr_expect(contest.is_lost);
}

Test(contest, the_champion_outlasts_a_challenger_that_was_never_measured)
{
    run(50, 55);
    cr_expect(contest_enter(&contest, 40));
    contest_time(&contest, 90);
    contest_time(&contest, 90);
    cr_expect_not(contest_enter(&contest, 38));
    for (int i = 0; i < CONTEST_LAPS; i++)
        contest_time(&contest, 70);
    cr_expect(contest.is_lost);
}

Test(contest, replacements_cannot_keep_every_schedule_from_being_measured)
{
    int entered = 0;
    for (; entered < 100 && contest_admits(&contest, 15); entered++) {
        contest_enter(&contest, 15);
        contest_time(&contest, 22);
    }
    cr_expect(entered > 1 && entered < 6, "%d", entered);
}

static int laps_before_an_audit(double allowed)
{
    const uint32_t stops = 50;
    struct verdict verdict = {0};
    for (; !verdict_wants_audit(&verdict, stops); verdict.unaudited++)
        verdict_add(&verdict, 1, allowed, stops);
    return (int)(verdict.unaudited / stops);
}

Test(verdict, a_dear_audit_waits_until_it_is_a_hundredth_of_the_time)
{
    cr_expect_eq(laps_before_an_audit(1.5), 4);
    cr_expect_eq(laps_before_an_audit(16), 32);
    cr_expect_eq(laps_before_an_audit(1000), 64);
}
