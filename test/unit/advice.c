/* What the report predicts for a job, and advises. */
#include "render.h"
#include "report_support.h"
#include "support.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

TestSuite(advice, .init = scratch_enter, .fini = scratch_leave);

Test(advice, predicts_from_a_step)
{
    cr_assert(read_log(SPILLED SAMPLE(BOUND, "")));
    cr_expect_eq(advice.verdict, VERDICT_LINK_BOUND);
    cr_expect_float_eq(advice.in_place, 0.9, 1e-9);
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
    /* 2 of the 4 GiB hold eight tenths of the traffic. */
    cr_expect_eq(remedy("more-hbm")->bytes, 10 * GIB);
    cr_expect_float_eq(predicted("more-hbm"), 0.1 + 0.18, 1e-9);
    cr_expect_float_eq(predicted("peer"), 0.1 + 0.9 * 0.1115, 1e-3);
    cr_expect_str_empty(remedy("peer")->outlook.text);
    cr_expect_str_eq(remedy("engine")->outlook.text, "no gain");
    cr_expect(strstr(advice.notes[0].text, "does not pay"));

    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':1e9,'resident_ns':7e8", "")));
    cr_expect(advice.verdict == VERDICT_SLOWED && !strstr(advice.notes[0].text, "does not pay"));
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':1e9,'resident_ns':95e7", "")));
    cr_expect(advice.verdict == VERDICT_CHEAP && !advice.remedy_count);
}

Test(advice, idle_time_stays_in_every_prediction)
{
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':8e8,'resident_ns':1e8", "")));
    cr_expect_float_eq(predicted("fit"), 0.3, 1e-9);
    cr_expect(strstr(advice.notes[0].text, "3.3 times as fast"));
}

Test(advice, a_gap_that_the_forecast_explains_is_not_idle_time)
{
#define PLACED(ns)                                                                                 \
    SPILLED SAMPLE("'busy_ns':8e8,'resident_ns':1e8" FORECAST(1e7) ",'as_placed_ns':" #ns, "")
    cr_assert(read_log(PLACED(8.8e8)));
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
    cr_assert(read_log(PLACED(7.5e8)));
    cr_expect_float_eq(predicted("fit"), 0.3, 1e-9);
}

Test(advice, a_gap_in_some_steps_is_not_idle_time)
{
#define GAPPY ONE_SAMPLE(1e9, 100, "'busy_ns':8e8,'resident_ns':1e8", "")
#define EXACT ONE_SAMPLE(1e9, 100, BOUND, "")
    cr_assert(read_log(SPILLED EXACT EXACT THRICE(GAPPY)));
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
    cr_assert(read_log(SPILLED THRICE(EXACT EXACT) THRICE(GAPPY GAPPY)));
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
}

Test(advice, a_step_that_has_stopped_is_dated)
{
    cr_assert(read_log(SPILLED SAMPLE(BOUND, "") "{'event':'sample','pid':1,'t':9}\n"));
    cr_expect(strstr(advice.notes[0].text, "last timed at 2 s"));
}

Test(advice, one_that_rereads_and_nearly_fits_is_offered_only_the_size_that_does)
{
    char log[] = SPILLED SAMPLE("'busy_ns':7e8,'resident_ns':7e8" FORECAST(1e7), STAGING);
    for (char *spilled; (spilled = strstr(log, "4294967296"));)
        *spilled = '2';
    cr_assert(read_log(log));
    cr_expect_float_eq(predicted("fit"), 0.7, 1e-9);
    for (size_t i = 0; i < advice.remedy_count; i++)
        cr_expect_str_neq(advice.remedies[i].key, "more-hbm");
}

Test(advice, a_job_that_rereads_goes_by_its_forecast)
{
#define STAGED(more) SPILLED SAMPLE("'busy_ns':7e8,'resident_ns':7e8" more, STAGING)
    cr_assert(read_log(STAGED(FORECAST(1e7))));
    cr_expect_float_eq(predicted("fit"), 0.7, 1e-9);
    cr_expect_float_eq(predicted("peer"), 0.75, 1e-9);
    cr_expect_float_eq(predicted("engine"), 0.71, 1e-9);
    cr_expect_eq(remedy("more-hbm")->bytes, 10 * GIB);
    cr_expect_float_eq(predicted("more-hbm"), 0.7 + 0.2, 1e-9);
    cr_expect(strstr(rendered(render_terminal), "710 ms   1.4x  try --engine=managed"));
    cr_expect(strstr(rendered(render_json), "\"step\":0.75,\"least\":0.652174,\"most\":0.882353"));
    cr_assert(read_log(STAGED(FORECAST(2e8))));
    cr_expect_str_eq(remedy("engine")->outlook.text, "little gain");
    cr_assert(read_log(STAGED(FORECAST(5e8))));
    cr_expect_str_eq(remedy("engine")->outlook.text, "slower");
}

/* Each was forecast to lose 0.3 s. */
Test(advice, what_the_mapped_engine_stages_the_managed_one_may)
{
    cr_assert(read_log(STAGED(FORECAST_STAGING(1e8, 0))));
    cr_expect_float_eq(predicted("engine"), 0.7 + 0.1 / 2, 1e-9);
    cr_assert(read_log(STAGED(FORECAST(1e8))));
    cr_expect_float_eq(predicted("engine"), 0.7 + 0.1, 1e-9);
}

Test(advice, what_a_forecast_does_not_explain)
{
#define LOSING(busy, resident)                                                                     \
    SPILLED SAMPLE("'busy_ns':" #busy ",'resident_ns':" #resident FORECAST(1e7), STAGING)
    cr_assert(read_log(LOSING(7e8, 6.5e8)));
    cr_expect_float_eq(predicted("engine"), 0.65 + 0.01 + 0.05 / 2, 1e-9);
    cr_expect_float_eq(predicted("more-hbm"), 0.65 + 0.2 + 0.05 * 3 / 4, 1e-9);
    /* Time spent moving is this schedule's own. */
    cr_assert(read_log(LOSING(6.8e8, 6.8e8)));
    cr_expect_float_eq(predicted("engine"), 0.68 + 0.01, 1e-9);
    cr_assert(read_log(LOSING(8.5e8, 8.5e8)));
    cr_expect_float_eq(predicted("more-hbm"), 0.85 + 0.2 / 2, 1e-9);
    cr_expect_float_eq(predicted("peer"), 0.85 + 0.05, 1e-9);
    cr_expect(!strstr(rendered(render_terminal), "could not be predicted"));

    cr_assert(read_log(LOSING(7e8, 2e8)));
    cr_expect(isnan(predicted("engine")) && isnan(predicted("more-hbm")));
    cr_expect_float_eq(predicted("fit"), 0.2, 1e-9);
    cr_expect_str_empty(remedy("engine")->outlook.text);
    cr_expect(strstr(rendered(render_terminal), "could not be predicted"));
}

/* It loses 0.3 s, and its copies would take 0.113 s, both ways at once. */
Test(advice, mapped_need_not_do_worse_than_imitate_managed)
{
#define PAGED(more) MANAGED SAMPLE("'busy_ns':7e8,'resident_ns':7e8" more, STAGING)
    cr_assert(read_log(PAGED(FORECAST(6e8))));
    cr_expect_float_eq(predicted("engine"), 0.7 + (0.413 + 0.6) / 2, 1e-3);
    cr_assert(read_log(PAGED(FORECAST(4e8))));
    cr_expect_float_eq(predicted("engine"), 0.7 + 0.4, 1e-9);
    cr_assert(read_log(PAGED(FORECAST(9e8))));
    cr_expect(isnan(predicted("engine")));
}

Test(advice, mapped_does_not_gain_what_a_misread_lap_leaves_out)
{
    cr_assert(read_log(MANAGED SAMPLE(BOUND FORECAST(1e7), "")));
    cr_expect_float_eq(predicted("engine"), 1, 0.02);
}

#define IN_PLACE(as_it_is, more)                                                                   \
    SPILLED SAMPLE(BOUND REREADS                                                                   \
                   "},'forecast':{'more_bytes':1,'peer_ns':2e8,'other_engine_ns':3e8,"             \
                   "'other_engine_staging_ns':2e8,'as_it_is_ns':" #as_it_is more,                  \
                   "")

Test(advice, a_poor_placement_is_not_carried_over)
{
    cr_assert(read_log(IN_PLACE(4e8, ",'as_placed_ns':9e8")));
    cr_expect_float_eq(predicted("engine"), 0.1 + 0.3, 1e-9);
    cr_assert(read_log(IN_PLACE(4e8, ",'as_placed_ns':4e8")));
    cr_expect(isnan(predicted("engine")));
}

Test(advice, overstated_passes_say_nothing_of_staging)
{
    cr_assert(read_log(IN_PLACE(18e8, "")));
    cr_expect_float_eq(predicted("peer"), 0.1 + 0.2 / 2, 1e-9);
    cr_expect_float_eq(predicted("engine"), 0.1 + 0.1 * (1 - 0.5 * 0.1 / 1.8) + 0.2, 1e-9);
}

static char *with_spilled_digit(const char *log, char digit)
{
    static char changed[4096];
    snprintf(changed, sizeof changed, "%s", log);
    for (char *at = changed; (at = strstr(at, "'spilled_bytes':4"));)
        at[strlen("'spilled_bytes':")] = digit;
    return changed;
}

Test(advice, what_is_cold_needs_no_room_on_a_peer_or_in_a_fit)
{
    cr_assert(read_log(with_spilled_digit(SPILLED SAMPLE(BOUND, ""), '9')));
    cr_expect_float_eq(predicted("peer"), 0.1 + 0.9 * 0.1115, 1e-3);
    cr_expect_eq(remedy("fit")->bytes, 13 * GIB);
    /* So little may only seem cold. */
    cr_assert(read_log(with_spilled_digit(SPILLED SAMPLE(BOUND, ""), '6')));
    cr_expect_eq(remedy("fit")->bytes, 15 * GIB);
}

Test(advice, a_forecast_of_a_misread_lap_is_passed_over)
{
#define MISREAD REREADS "},'forecast':{'as_it_is_ns':9e8,'more_bytes':1,'peer_ns':3e8"
    cr_assert(read_log(STAGED(FORECAST(1e7)) ONE_SAMPLE(
        1e9, 100, "'busy_ns':7e8,'resident_ns':7e8" MISREAD, STAGING)));
    cr_expect_float_eq(predicted("peer"), 0.75, 1e-9);
}

Test(advice, rereads_with_no_forecast_are_not_guessed_at)
{
    const char *logs[] = {STAGED(REREADS), STAGED("")};
    for (size_t i = 0; i < COUNT(logs); i++) {
        cr_assert(read_log(logs[i]));
        cr_expect_float_eq(predicted("fit"), 0.7, 1e-9);
        cr_expect(isnan(predicted("more-hbm")) && isnan(predicted("peer")));
        cr_expect_str_eq(remedy("engine")->outlook.text, "may be slower");
        cr_expect(strstr(advice.notes[0].text, "need a forecast"));
    }
}

Test(advice, an_inner_loop_is_not_the_step)
{
#define TOKEN ONE_SAMPLE(1e8, 10, "'busy_ns':1e8,'resident_ns':1e7", "")
    cr_assert(read_log(SPILLED SAMPLE(BOUND, "") TOKEN TOKEN TOKEN));
    cr_expect_eq(advice.step, 1);
    cr_assert(read_log(SPILLED TOKEN));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && isnan(advice.step));
}

Test(advice, uneven_steps_are_named)
{
    cr_assert(read_log(SPILLED SAMPLE(BOUND, "") ONE_SAMPLE(2e9, 100, BOUND, "")));
    cr_expect(strstr(advice.notes[0].text, "1 s to 2 s"));
}

Test(advice, only_older_logs_blur_compute)
{
#define MIXED(more) MANAGED SAMPLE("'busy_ns':1e9,'resident_ns':6e8" more, STAGING)
    cr_assert(read_log(MIXED("")));
    cr_expect(isnan(predicted("fit")) && strstr(advice.notes[0].text, "may be the link's"));
    cr_assert(read_log(MIXED(FORECAST(1e7))));
    cr_expect_float_eq(predicted("fit"), 0.6, 1e-9);
}

Test(advice, staging_is_not_thrashing)
{
    cr_assert(
        read_log(SPILLED SAMPLE("'busy_ns':4e8,'resident_ns':3e8", ",'moved_in_bytes':3e11")));
    cr_expect_eq(advice.verdict, VERDICT_THRASHING);
    cr_expect_float_eq(advice.moving, 0.6, 1e-9);
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':4e8,'resident_ns':3e8",
                                      ",'moved_in_bytes':3e11,'staged_in_bytes':3e11")));
    cr_expect_eq(advice.verdict, VERDICT_LINK_BOUND);
}

Test(advice, an_untypical_step_is_not_believed)
{
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':1e9,'resident_ns':1e9", ",'kernel_ns':5e10")));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && isnan(advice.step));
}

Test(advice, slow_first_steps_do_not_count_against_sparse_samples)
{
#define SPARSE(steps, ns)                                                                          \
    ONE_SAMPLE(1e9, 100, BOUND, ",'steps':" #steps ",'kernel_ns':" #ns)                            \
    "{'event':'sample','pid':1}\n"
    cr_assert(read_log(SPILLED SPARSE(10, 50e9) SPARSE(11, 51e9) SPARSE(12, 52e9)));
    cr_expect_eq(advice.step, 1);
}

Test(advice, untimed_launches_matter_only_if_they_leave_a_gap)
{
    cr_assert(read_log(SPILLED SAMPLE(BOUND ",'untimed':30", "")));
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':7e8,'resident_ns':1e8,'untimed':30", "")));
    cr_expect(strstr(advice.headline.text, "too few of its launches"));
}

Test(advice, hidden_data_gets_no_prediction)
{
    cr_assert(read_log(SPILLED SAMPLE("'busy_ns':1e9,'resident_ns':1e9,'opaque_ns':9e8", "")));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && advice.step == 1);
    cr_expect(isnan(predicted("fit")) && isnan(predicted("peer")) && isnan(predicted("engine")));
    cr_expect_str_empty(remedy("engine")->outlook.text);
}

Test(advice, a_spill_that_no_argument_shows_is_for_the_managed_engine)
{
#define POOL(engine)                                                                               \
    START(1, ",'settings':{'engine':'" engine "'}")                                                \
    "{'event':'alloc','pid':1,'id':3,'bytes':1200,'placement':{'hbm':800,'host':400}}\n"
#define UNTIMED(traffic)                                                                           \
    "{'event':'sample','pid':1,'totals':{'host_traffic_bytes':" #traffic "},"                      \
    "'card':{'usable_bytes':800,'spilled_bytes':400}}\n"
    cr_assert(read_log(POOL("mapped") THRICE(UNTIMED(400))));
    cr_expect(strstr(advice.notes[0].text, "#3") && !*remedy("engine")->outlook.text);
    cr_assert(read_log(POOL("mapped") THRICE(UNTIMED(400)) UNTIMED(800)));
    cr_expect_str_eq(remedy("engine")->outlook.text, "may be slower");
    cr_assert(read_log(POOL("managed") THRICE(UNTIMED(400))));
    cr_expect_str_eq(remedy("engine")->outlook.text, "may be slower");
}

Test(advice, a_hidden_spill_is_told_to_turn_tables_back_on)
{
#define TABLES(choice) POOL("mapped','tables':'" choice) THRICE(UNTIMED(400))
    cr_assert(read_log(TABLES("never")));
    cr_expect(strstr(advice.headline.text, "--tables=never"));
    cr_expect_str_eq(remedy("policy")->setting.text, "--tables=auto");
    cr_expect_str_empty(remedy("policy")->outlook.text);
    cr_assert(read_log(TABLES("auto")));
    cr_expect_null(strstr(rendered(render_terminal), "--tables"));
}

Test(advice, figures_taken_with_tables_off_are_doubted)
{
    cr_assert(read_log(START(1, ",'settings':{'tables':'never'}")
                           LINE("alloc", 1, 1, 1, "'host':1024") SAMPLE(BOUND, "")));
    cr_expect(strstr(advice.notes[0].text, "without --tables=never"));
}

static bool says(const char *text)
{
    return strstr(rendered(render_terminal), text);
}

#define LIMITED(setting, step)                                                                     \
    START(1, ",'settings':{" setting "}") LINE("alloc", 1, 1, 1, "'host':1024") SAMPLE(step, "")

Test(advice, a_limit_that_turns_staging_off_is_named_before_pooling_is_blamed)
{
    cr_assert(read_log(LIMITED("'demote-after':'1000ms','promote-after':null", BOUND REREADS)));
    cr_expect_str_eq(remedy("policy")->setting.text, "without --demote-after");
    cr_expect(says("--demote-after turns") && !says("does not pay"));
    cr_assert(read_log(LIMITED("'promote-after':'8'", BOUND REREADS)));
    cr_expect(says("try without --promote-after"));
    cr_assert(read_log(LIMITED("'move-rate':'2G'", BOUND REREADS)));
    cr_expect(says("try without --move-rate"));
}

Test(advice, a_limit_that_costs_no_staging_is_not_named)
{
    cr_assert(read_log(LIMITED("'move-rate':'200G'", BOUND REREADS)));
    cr_expect(!says("--move-rate") && says("does not pay"));
    cr_assert(read_log(LIMITED("'demote-after':'1000ms'", BOUND ",'rereading':0")));
    cr_expect(!says("--demote-after") && says("does not pay"));
}

Test(advice, a_log_of_too_few_steps_says_how_many_it_needs)
{
    cr_assert(read_log(SPILLED ONE_SAMPLE(1e9, 100, BOUND, "")));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && says("eight steps"));
    cr_assert(read_log(SPILLED SAMPLE(BOUND, "")));
    cr_expect_not(says("eight steps"));
}

/* Each sample adds a thirtieth of a second of reading in HBM, and a fifth over the link. */
Test(advice, data_that_tables_pick_gets_its_traffic_and_no_prediction)
{
#define PICKING(n, picked)                                                                         \
    ONE_SAMPLE(1e9, 100, BOUND,                                                                    \
               ",'host_traffic_bytes':" #n "e10,'hbm_traffic_bytes':" #n                           \
               "e11,'picked_ns':" #n #picked)
    cr_assert(read_log(SPILLED PICKING(1, e8) PICKING(2, e8) PICKING(3, e8)));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && strstr(advice.headline.text, "About 86%"));
    cr_expect(strstr(advice.notes[0].text, "9.1%") &&
              strstr(advice.notes[0].text, "is predicted."));
    cr_expect(isnan(predicted("fit")) && isnan(predicted("peer")) && isnan(predicted("engine")));
    cr_expect_str_empty(remedy("engine")->outlook.text);
    /* As an embedding is. */
    cr_assert(read_log(SPILLED PICKING(1, e6) PICKING(2, e6) PICKING(3, e6)));
    cr_expect_float_eq(predicted("fit"), 0.1, 1e-9);
}
