#include "policy/schedule.h"
#include "base/size.h"
#include "policy/loop.h"
#include "policy/verdict.h"
#include "support.h"

#include <criterion/criterion.h>
#include <sys/param.h>

enum {
    MOST = 4096,
    STOPS = 40
};

static uint64_t steps[MOST];
static size_t step_count;

static void walk(uint64_t first, uint64_t last)
{
    for (uint64_t step = first; step != last; step += first < last ? 1 : -1)
        steps[step_count++] = step;
    steps[step_count++] = last;
}

static size_t period(void)
{
    return loop_period(steps, step_count);
}

Test(loop, needs_part_of_a_second_lap)
{
    cr_expect_eq(period(), 0);
    walk(1, 90);
    walk(1, 10);
    cr_expect_eq(period(), 0);
    walk(11, 40);
    cr_expect_eq(period(), 90);
}

/* The first lap's scratch has been freed, and each later layer has twice as much as weights. */
Test(loop, has_every_layer_though_the_lap_before_had_fewer_steps)
{
    enum {
        WEIGHTS = 175,
        SCRATCH = 1000
    };
    walk(1, WEIGHTS);
    for (uint64_t weight = 1; weight < WEIGHTS; weight++) {
        walk(SCRATCH, SCRATCH + 1);
        walk(weight, weight);
        size_t found = period();
        if (found > WEIGHTS)
            cr_assert_eq(found, WEIGHTS + 2 * weight);
    }
    cr_expect_gt(period(), WEIGHTS);
}

Test(loop, a_backward_pass_is_part_of_the_lap)
{
    for (int lap = 0; lap < 2; lap++) {
        walk(1, 50);
        walk(50, 1);
    }
    for (uint64_t step = 1; step <= 50; step++) {
        walk(step, step);
        cr_assert_eq(period(), 100);
    }
}

Test(loop, is_the_model_and_not_the_layer_though_its_scratch_moves)
{
    for (uint64_t lap = 0; lap < 2; lap++) {
        for (uint64_t layer = 0; layer < 30; layer++) {
            walk(layer, layer);
            walk(1000 + 100 * lap, 1004 + 100 * lap);
        }
    }
    cr_expect_eq(period(), 180);
}

Test(loop, survives_dropped_steps)
{
    for (uint64_t seed = 1; seed <= 50; seed++) {
        uint64_t random = seed;
        step_count = 0;
        for (uint64_t step = 0; step < 1500; step++) {
            if (random_next(&random) % 50)
                steps[step_count++] = step % 500;
        }
        cr_assert(period() >= 470 && period() <= 500, "seed %lu: %zu", seed, period());
    }
}

Test(loop, gives_way_to_a_new_one)
{
    for (int lap = 0; lap < 3; lap++)
        walk(1, 200);
    for (int lap = 0; lap < 3; lap++)
        walk(301, 340);
    cr_expect_eq(period(), 40);
}

Test(loop, leaves_out_what_only_the_first_lap_did)
{
    walk(1, 600);
    walk(2001, 2200);
    walk(1001, 1100);
    walk(1, 600);
    walk(1001, 1100);
    cr_expect_eq(period(), 700);
}

Test(loop, is_not_a_layer_of_the_first_lap)
{
    for (uint64_t layer = 0; layer < 30; layer++) {
        walk(layer, layer);
        walk(1000, 1001);
        cr_assert(layer < 3 || period() == 0, "layer %lu", layer);
    }
}

Test(loop, is_not_an_optimizer_that_sweeps_its_tensors_again_and_again)
{
    for (int lap = 0; lap < 2; lap++) {
        walk(1, 800);
        for (int sweep = 0; sweep < 3; sweep++)
            walk(1001, 1050);
    }
    cr_expect(period() >= 850 && period() <= 950, "%zu", period());
}

static void accumulate(int laps)
{
    for (int lap = 0; lap < laps; lap++) {
        walk(1, 100);
        walk(100, 1);
    }
}

Test(loop, takes_in_the_optimizer_for_as_long_as_that_goes_on)
{
    for (int step = 0; step < 3; step++) {
        accumulate(3);
        walk(LOOP_SWEEP + 1, LOOP_SWEEP + 40);
    }
    for (int lap = 0; lap < 3; lap++) {
        accumulate(1);
        cr_expect_eq(period(), 640, "%zu after lap %d", period(), lap);
    }
    accumulate(1);
    cr_expect_eq(period(), 200);
}

#define CELL (32 * MIB)

static struct carriage gated, prefetched;

static void describe_engines(void)
{
    struct haulage haulage = {false, 256 * CELL, CELL, 51e9, 51e9, 3000e9};
    gated = schedule_carriage(&haulage);
    haulage.managed = true;
    prefetched = schedule_carriage(&haulage);
}

TestSuite(schedule, .init = describe_engines);

static struct cell cells[MOST];
static struct touch touches[MOST];
static struct lap lap = {cells, 0, touches, 0, .room = 256 * CELL};

/* Resident for as long as there is room, as allocation leaves them. */
static struct cell *add_cells(size_t count, float other_passes)
{
    for (size_t end = lap.cell_count + count; lap.cell_count < end; lap.cell_count++) {
        bool fits = (lap.cell_count + 1) * CELL <= lap.room;
        cells[lap.cell_count] =
            (struct cell){CELL, other_passes, .part = fits ? PART_RESIDENT : PART_IN_PLACE};
    }
    return &cells[lap.cell_count - count];
}

static void add_stop(const struct cell *first, size_t count, float passes)
{
    uint32_t stop = lap.touch_count ? touches[lap.touch_count - 1].stop + 1 : 0;
    for (size_t i = 0; i < count; i++)
        touches[lap.touch_count++] =
            (struct touch){stop, (uint32_t)(first + i - cells), .passes = passes};
}

static struct cell *add_layers(size_t count, size_t cells_each, float passes, float other_passes)
{
    struct cell *first = add_cells(count * cells_each, other_passes);
    for (size_t i = 0; i < count; i++)
        add_stop(first + i * cells_each, cells_each, passes);
    return first;
}

static size_t count_parts(const struct cell *first, size_t count, enum part part)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += first[i].part == part;
    return found;
}

Test(schedule, what_is_read_once_stays_where_it_is)
{
    add_layers(48, 8, 1, 0);
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_IDLE);
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_IDLE);
    cr_expect_eq(count_parts(cells, 256, PART_RESIDENT), 256);
}

Test(schedule, stages_little_more_than_the_overflow_and_spreads_it)
{
    add_layers(48, 8, 16, 0);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    cr_expect_eq(count_parts(cells, 384, PART_IN_PLACE), 0);
    cr_expect_leq(count_parts(cells, 384, PART_STAGED), 128 + 20);
    for (size_t layer = 0; layer < 47; layer++) {
        size_t staged = count_parts(cells + 8 * layer, 8, PART_STAGED);
        cr_expect(staged >= 2 && staged <= 5, "layer %zu has %zu", layer, staged);
    }
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_KEPT);
}

/* An even share of each layer would otherwise be its first cells. */
Test(schedule, a_new_one_stages_what_the_last_did)
{
    add_layers(48, 8, 16, 0);
    for (size_t i = 0; i < 384; i++)
        cells[i].part = i % 8 >= 6 ? PART_STAGED : i < 48 ? PART_IN_PLACE : PART_RESIDENT;
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    for (size_t layer = 0; layer < 48; layer++)
        cr_expect_eq(count_parts(cells + 8 * layer + 6, 2, PART_STAGED), 2, "layer %zu", layer);
}

Test(schedule, a_little_less_room_changes_little)
{
    add_layers(48, 8, 16, 0);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    size_t staged = count_parts(cells, 384, PART_STAGED);
    lap.room -= 24 * CELL;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_KEPT);
    cr_expect_gt(count_parts(cells, 384, PART_STAGED), staged + 16);
}

Test(schedule, staging_is_not_kept_for_a_loop_that_has_come_to_fit)
{
    add_layers(48, 8, 16, 0);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    lap.keeps = true;
    lap.touch_count /= 2;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_FIXED);
}

Test(schedule, a_dearer_refill_gets_a_larger_window)
{
    add_layers(48, 8, 16, 0);
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    size_t window = 256 - count_parts(cells, 384, PART_RESIDENT);
    gated.refill = 4096 * MIB;
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    cr_expect_gt(256 - count_parts(cells, 384, PART_RESIDENT), 4 * window);
}

/* Its time would add to the refills, and reading in place hides them. */
Test(schedule, a_slow_thread_is_not_staged_for_behind_the_gate_unless_much_is_reread)
{
    add_layers(48, 8, 2.2F, 0);
    lap.submitting = 100.0 * CELL;
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_IDLE);
    lap.manner = (struct manner){0};
    lap.submitting = 0;
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    lap = (struct lap){cells, 0, touches, 0, .submitting = 100.0 * CELL, .room = 256 * CELL};
    add_layers(48, 8, 16, 0);
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
}

Test(schedule, much_decoding_does_not_hide_the_gain)
{
    add_layers(48, 8, 16, 200);
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
}

Test(schedule, scratch_stays_and_cold_data_goes)
{
    struct cell *cold = add_cells(16, 0), *weights = add_cells(384, 0), *scratch = add_cells(2, 0);
    for (size_t layer = 0; layer < 48; layer++) {
        add_stop(weights + 8 * layer, 8, 16);
        add_stop(scratch, 2, 16);
    }
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    cr_expect_eq(count_parts(cold, 16, PART_IN_PLACE), 16);
    cr_expect_eq(count_parts(scratch, 2, PART_RESIDENT), 2);
}

Test(schedule, needs_no_staging_if_swept_data_can_make_the_room)
{
    struct cell *moments = add_cells(192, 1), *weights = add_layers(24, 8, 16, 1);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_FIXED);
    cr_expect_eq(count_parts(weights, 192, PART_RESIDENT), 192);
    cr_expect_eq(count_parts(moments, 192, PART_IN_PLACE), 128);
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_IDLE);
}

static enum outcome review_beside_an_optimizer(float passes)
{
    lap = (struct lap){cells, 0, touches, 0, .room = 256 * CELL};
    add_layers(50, 4, UPDATE_PASSES, 0);
    add_layers(72, 4, passes, 0);
    return schedule_review(&lap, &gated);
}

Test(schedule, a_small_gain_beside_much_that_stays_in_place_is_not_staged_for)
{
    cr_expect_eq(review_beside_an_optimizer(4), SCHEDULE_FIXED);
    cr_expect_eq(review_beside_an_optimizer(12), SCHEDULE_STAGED);
}

Test(schedule, what_was_explained_stays_so_until_the_job_grows_or_much_is_unused)
{
    struct cell *all = add_cells(384, 1);
    uint64_t explained = schedule_explained(&lap, 0);
    cr_assert_eq(explained, 384 * CELL);
    for (size_t i = 0; i < 40; i++)
        all[i].other_passes = 0;
    cr_expect_eq(schedule_explained(&lap, 0), 0);
    cr_expect_eq(schedule_explained(&lap, explained), explained);
    cr_expect_eq(schedule_explained(&lap, explained - CELL), 0);
    for (size_t i = 0; i < 80; i++)
        all[i].other_passes = 0;
    cr_expect_eq(schedule_explained(&lap, explained), 0);
    lap.trains = true;
    cr_expect_eq(schedule_explained(&lap, 0), explained, "training leaves more unused");
    for (size_t i = 0; i < 90; i++)
        all[i].other_passes = 0;
    cr_expect_eq(schedule_explained(&lap, 0), 0);
}

Test(schedule, a_run_of_single_passes_is_staged_and_a_lone_one_is_not)
{
    struct cell *activations = add_cells(384, 0);
    for (size_t kernel = 0; kernel < (size_t)48 * 4; kernel++)
        add_stop(activations + kernel / 4 * 8, 8, 1);
    size_t in_runs = lap.touch_count;
    for (size_t layer = 0; layer < 24; layer++)
        add_stop(activations + layer * 8, 8, 1);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    for (size_t i = 0; i < lap.touch_count; i++)
        cr_assert_eq(touches[i].pays, i < in_runs);
}

Test(schedule, one_launch_over_everything_cannot_be_staged)
{
    add_layers(1, 384, 16, 0);
    cr_expect_eq(schedule_review(&lap, &gated), SCHEDULE_IDLE);
}

static size_t departures(void)
{
    size_t count = 0;
    for (size_t i = 0; i < lap.touch_count; i++)
        count += touches[i].leaves;
    return count;
}

/* The first layers leave while the last are at work, and the last while the first are. */
Test(schedule, a_forward_and_a_backward_pass_move_the_overflow_twice)
{
    add_layers(96, 4, 8, 0);
    for (size_t layer = 96; layer--;)
        add_stop(cells + 4 * layer, 4, 8);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    cr_expect_leq(departures(), 2 * (128 + 16));
    cr_expect_eq(count_parts(cells, 384, PART_IN_PLACE), 0);
}

/* Each is used twice a lap, and only its longer wait is worth leaving for. */
Test(schedule, a_cell_stays_between_uses_that_are_close)
{
    add_cells(384, 0);
    for (size_t layer = 0; layer < 96; layer++) {
        add_stop(cells + 4 * layer, 4, 8);
        add_stop(cells + 4 * ((layer + 96 - 8) % 96), 4, 8);
    }
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    cr_expect_eq(departures(), count_parts(cells, 384, PART_STAGED));
}

Test(schedule, the_cost_is_the_work_or_the_link_if_they_overlap_and_else_both)
{
    static float work[48];
    add_layers(48, 8, 16, 0);
    for (size_t stop = 0; stop < 48; stop++)
        work[stop] = 8 * CELL;
    lap.work = work;
    schedule_review(&lap, &prefetched);
    cr_expect_float_eq(lap.cost / CELL, 384, 10);
    schedule_review(&lap, &gated);
    cr_expect_float_eq(lap.cost / CELL, 384 + 1.3 * 150, 40);
}

enum {
    LAYERS = 64,
    MOMENTS = 192
};

/* Returns the optimizer's state, which follows two cells of activations for each layer. */
static struct cell *add_training(float passes)
{
    lap = (struct lap){cells, 0, touches, 0, .room = 256 * CELL};
    add_layers(LAYERS, 2, passes, 0);
    for (size_t layer = LAYERS; layer--;)
        add_stop(cells + 2 * layer, 2, passes);
    return add_layers(MOMENTS / 4, 4, UPDATE_PASSES, 0);
}

Test(schedule, an_optimizers_state_comes_in_while_the_link_is_idle)
{
    struct cell *moments = add_training(100);
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_IDLE);
    cr_assert_eq(count_parts(moments, MOMENTS, PART_IN_PLACE), 64);
    double fixed = lap.cost;
    lap.manner = (struct manner){0};
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    size_t left = count_parts(moments, MOMENTS, PART_IN_PLACE);
    cr_expect_leq(left, 24);
    cr_expect_leq(lap.cost, fixed - 40.0 * CELL);
    cr_expect_eq(cells[0].part, PART_RESIDENT, "the first layer's are needed at once");
    for (size_t i = 0; i < lap.touch_count; i++)
        cr_assert_eq(touches[i].rushed, cells + touches[i].cell >= moments);
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_KEPT);
    cr_expect_eq(count_parts(moments, MOMENTS, PART_IN_PLACE), left);
}

Test(schedule, an_exchange_ends_if_laps_keep_differing)
{
    add_training(100);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    lap.is_erratic = lap.keeps = true;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_FIXED);
    lap.keeps = false;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_IDLE);
    lap.is_erratic = false;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED,
                 "and resumes once they agree");
}

Test(schedule, an_exchange_must_save_more_than_a_sliver_of_the_lap)
{
    add_training(100);
    add_stop(cells, 1, 1e6F);
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_IDLE);
}

Test(schedule, the_start_of_decoding_is_no_rush)
{
    add_training(100);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    for (size_t i = 0; i < lap.cell_count; i++)
        cells[i].other_passes = 8;
    lap.keeps = true;
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_FIXED);
}

Test(schedule, it_stays_in_place_if_there_is_no_work_to_hide_the_moves)
{
    add_training(2);
    cr_expect_eq(schedule_review(&lap, &prefetched), SCHEDULE_IDLE);
}

Test(schedule, moves_are_sent_for_all_round_the_lap_if_they_overlap_the_work)
{
    add_training(100);
    cr_assert_eq(schedule_review(&lap, &prefetched), SCHEDULE_STAGED);
    unsigned last = 0;
    for (const struct touch *touch = touches; touch < touches + lap.touch_count; touch++) {
        cr_assert_leq(touch->slot, last + 12);
        cr_assert_not(touch->prompts && touch_is_staged(&lap, touch));
        last = touch->prompts || touch_is_staged(&lap, touch) ? touch->slot : last;
    }
}

Test(schedule, a_few_cells_amid_many_that_are_written_are_taken_to_be_written_too)
{
    add_layers(8, 4, 16, 0);
    add_layers(80, 4, 1, 0);
    schedule_review(&lap, &prefetched);
    cr_expect(cells[0].written);
    add_layers(20, 4, 16, 0);
    schedule_review(&lap, &prefetched);
    cr_expect_not(cells[0].written);
}

Test(schedule, a_price_is_that_of_the_schedule_in_force)
{
    add_layers(48, 8, 16, 0);
    cr_assert(schedule_price(&lap, &gated));
    cr_expect_geq(lap.cost, 128.0 * 16 * CELL);
    cr_expect_eq(lap.moving, 0);
    cr_assert_eq(schedule_review(&lap, &gated), SCHEDULE_STAGED);
    double chosen = lap.cost;
    cr_assert(schedule_price(&lap, &gated));
    cr_expect_float_eq(lap.cost / chosen, 1, 0.02);
    cr_expect_geq(lap.moving, 128 * 1.3 * CELL);
}

/* The most cells that the schedule has on the card at any stop. */
static size_t most_on_the_card(void)
{
    static bool held[MOST];
    size_t most = 0;
    for (size_t i = 0; i < lap.cell_count; i++)
        held[i] = cells[i].part == PART_RESIDENT;
    for (int round = 0; round < 2; round++) {
        for (size_t first = 0, end; first < lap.touch_count; first = end) {
            end = schedule_end_of_stop(&lap, first);
            for (size_t i = first; i < end; i++)
                held[touches[i].cell] |= touch_is_staged(&lap, &touches[i]);
            size_t count = 0;
            for (size_t cell = 0; cell < lap.cell_count; cell++)
                count += held[cell];
            most = MAX(most, count);
            for (size_t i = first; i < end; i++)
                held[touches[i].cell] &= !touches[i].leaves;
        }
    }
    return most;
}

Test(schedule, what_it_wants_on_the_card_always_fits)
{
    size_t staged_laps = 0;
    for (uint64_t seed = 1; seed <= 100; seed++) {
        uint64_t random = seed;
        lap = (struct lap){cells, 0, touches, 0, .room = 256 * CELL};
        for (size_t cells_wanted = 280 + random_next(&random) % 600; lap.cell_count < cells_wanted;)
            add_layers(1, 1 + random_next(&random) % 20, (float)(1 + random_next(&random) % 16),
                       (float)(random_next(&random) % 3));
        for (size_t more = random_next(&random) % 300; more--;)
            add_stop(cells + random_next(&random) % 270, 1 + random_next(&random) % 10,
                     (float)(1 + random_next(&random) % 4));
        add_layers(seed % 4 ? 0 : 40, 3, UPDATE_PASSES, 0);
        staged_laps += schedule_review(&lap, seed % 2 ? &gated : &prefetched) == SCHEDULE_STAGED;
        cr_assert_leq(most_on_the_card(), 256, "seed %lu", seed);
    }
    cr_expect_gt(staged_laps, 50);
}

static struct verdict after_a_trial(double in_place)
{
    struct verdict verdict = {0};
    for (int i = 0; i < STOPS; i++)
        verdict_add(&verdict, 1, 10, STOPS);
    for (int i = 0; i < 3; i++) {
        cr_assert_not(verdict_begin_trial(&verdict));
        verdict_begin_audit(&verdict, 1);
        verdict_end_audit(&verdict, true, STOPS);
    }
    cr_assert_not(verdict.failed);
    int cues = 0;
    for (; verdict_begin_trial(&verdict); cues++)
        verdict_end_trial(&verdict, in_place);
    cr_assert_eq(cues, STOPS);
    return verdict;
}

Test(verdict, failed_audits_are_settled_by_a_lap_in_place)
{
    cr_expect(after_a_trial(0.9).failed);
    cr_expect_not(after_a_trial(1.1).failed);
}
