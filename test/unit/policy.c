#include "base/size.h"
#include "policy/duty.h"
#include "policy/heat.h"
#include "policy/planner.h"
#include "policy/traffic.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK (32 * MIB)
#define DUTY_MEMORY ((uint64_t)2000000000)
#define COUNT(array) (sizeof(array) / sizeof(array)[0])

static const struct rates rates = {.hbm = 3e12, .link = 50e9, .remap_seconds = 1e-4};

static struct snapshot full_card(void)
{
    return (struct snapshot){.rates = rates, .most_bytes = UINT64_MAX};
}

static struct candidate chunk(uint32_t index, bool resident, float heat, uint64_t bytes)
{
    return (struct candidate){.index = index, .resident = resident, .heat = heat, .bytes = bytes};
}

static enum verdict verdict_of(const struct candidate *candidates, uint32_t index)
{
    while (candidates->index != index)
        candidates++;
    return candidates->verdict;
}

Test(planner, hot_displaces_the_coldest)
{
    struct snapshot snapshot = full_card();
    struct candidate all[] = {chunk(0, true, 9, CHUNK), chunk(1, true, 0, CHUNK),
                              chunk(2, false, 10, CHUNK), chunk(3, false, 9, CHUNK)};
    cr_assert_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 1), VERDICT_COLD);
    cr_expect_eq(verdict_of(all, 2), VERDICT_HOT);
}

Test(planner, too_few_passes_promote_nothing)
{
    struct snapshot snapshot = full_card();
    snapshot.least_heat = 20;
    struct candidate all[] = {chunk(0, true, 0, CHUNK), chunk(1, true, 0, CHUNK),
                              chunk(2, false, 19, CHUNK), chunk(3, false, 20, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 2), VERDICT_STAY);
}

Test(planner, what_has_not_idled_long_enough_leaves_only_for_headroom)
{
    struct snapshot snapshot = full_card();
    snapshot.least_idle = 2;
    struct candidate all[] = {chunk(0, true, 0, CHUNK), chunk(1, true, 1, CHUNK),
                              chunk(2, false, 40, CHUNK), chunk(3, false, 40, CHUNK)};
    all[1].idle = 3;
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 0), VERDICT_STAY);
    snapshot.deficit = 2 * CHUNK;
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 0), VERDICT_HEADROOM);
}

static bool leaves_stragglers(size_t hot, size_t room)
{
    struct snapshot snapshot = full_card();
    snapshot.room = room * CHUNK;
    struct candidate all[16];
    for (uint32_t i = 0; i < COUNT(all); i++)
        all[i] = chunk(i, false, i < hot ? 10 : 0, CHUNK);
    cr_assert_eq(planner_decide(&snapshot, all, COUNT(all)), hot);
    return planner_leaves_stragglers(&snapshot, all, COUNT(all), COUNT(all) * CHUNK);
}

Test(planner, the_last_few_cold_chunks_do_not_wait_for_the_room_to_last)
{
    cr_expect(leaves_stragglers(15, 16));
    cr_expect_not(leaves_stragglers(16, 16));
    cr_expect_not(leaves_stragglers(15, 15));
    cr_expect_not(leaves_stragglers(8, 16));
}

Test(planner, a_move_must_pay_for_itself)
{
    struct snapshot snapshot = full_card();
    struct candidate all[] = {chunk(0, true, 0, CHUNK), chunk(1, false, 2, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 0);
}

Test(planner, doubt_protects_the_warm_but_not_the_cold)
{
    struct snapshot snapshot = full_card();
    snapshot.doubt = 4;
    struct candidate all[] = {chunk(0, true, 10, CHUNK), chunk(1, true, 0, CHUNK),
                              chunk(2, false, 40, CHUNK), chunk(3, false, 40, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 0), VERDICT_STAY);
}

Test(planner, unused_memory_makes_way_once_both_moves_are_paid_whatever_the_doubt)
{
    struct snapshot snapshot = full_card();
    float both = 2 * (float)planner_move_cost(&rates, CHUNK);
    for (int doubt = 0; doubt <= 4; doubt++) {
        snapshot.doubt = doubt;
        struct candidate all[] = {
            chunk(0, true, PLANNER_UNUSED_HEAT, CHUNK), chunk(1, true, PLANNER_UNUSED_HEAT, CHUNK),
            chunk(2, false, both + 0.1F, CHUNK), chunk(3, false, both - 0.1F, CHUNK)};
        cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
        cr_expect_eq(verdict_of(all, 2), VERDICT_HOT);
    }
}

Test(planner, a_small_victim_is_spared_when_a_large_one_suffices)
{
    struct snapshot snapshot = full_card();
    struct candidate all[] = {chunk(0, true, 0, 2 * MIB), chunk(1, true, 1, CHUNK),
                              chunk(2, false, 40, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 2);
    cr_expect_eq(verdict_of(all, 0), VERDICT_STAY);
}

Test(planner, cold_data_returns_only_to_lasting_room)
{
    struct snapshot snapshot = full_card();
    snapshot.room = 2 * CHUNK;
    struct candidate all[] = {chunk(0, false, 0, CHUNK), chunk(1, false, 0.5F, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 0);
    snapshot.lasting_room = CHUNK;
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 1);
    cr_expect_eq(verdict_of(all, 1), VERDICT_ROOM);
}

Test(planner, a_deficit_is_met_by_the_coldest)
{
    struct snapshot snapshot = full_card();
    snapshot.deficit = MIB;
    struct candidate all[] = {chunk(0, true, 50, CHUNK), chunk(1, true, 20, CHUNK),
                              chunk(2, false, 500, CHUNK)};
    cr_expect_eq(planner_decide(&snapshot, all, COUNT(all)), 1);
    cr_expect_eq(verdict_of(all, 1), VERDICT_HEADROOM);
}

/* Returns how many moved. */
static size_t carry_out(struct snapshot *snapshot, struct candidate *all, size_t count)
{
    size_t moves = planner_decide(snapshot, all, count);
    int64_t room = (int64_t)snapshot->room;
    for (size_t i = 0; i < count; i++) {
        if (all[i].verdict == VERDICT_STAY)
            continue;
        room += all[i].resident ? (int64_t)all[i].bytes : -(int64_t)all[i].bytes;
        all[i].resident = !all[i].resident;
    }
    cr_assert_geq(room, 0, "the plan overfills the card");
    snapshot->room = snapshot->lasting_room = (uint64_t)room;
    return moves;
}

Test(planner, any_steady_heat_fits_and_settles)
{
    unsigned seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        struct candidate all[40];
        for (uint32_t i = 0; i < COUNT(all); i++)
            all[i] = chunk(i, rand_r(&seed) % 2, (float)(rand_r(&seed) % 4 * (rand_r(&seed) % 30)),
                           2 * MIB * (1 + rand_r(&seed) % 16));
        struct snapshot snapshot = full_card();
        snapshot.room = 2 * MIB * (rand_r(&seed) % 40);
        int rounds = 0;
        while (carry_out(&snapshot, all, COUNT(all)))
            cr_assert_lt(++rounds, 20, "trial %d never settles", trial);
    }
}

/* Returns how many it has put in `taken`. */
static size_t take_shortlist(struct shortlist *list, const struct candidate *all, size_t count,
                             struct candidate *taken)
{
    size_t length = 0;
    for (size_t i = 0; i < count; i++) {
        if (all[i].resident)
            shortlist_note_resident(list, &all[i]);
    }
    for (size_t i = 0; i < count; i++) {
        if (!all[i].resident && shortlist_takes_entrant(list, &all[i]))
            taken[length++] = all[i];
    }
    for (size_t i = 0; i < count && shortlist_lacks_victims(list); i++) {
        if (all[i].resident && shortlist_takes_victim(list, &all[i]))
            taken[length++] = all[i];
    }
    return length;
}

Test(shortlist, gives_the_same_plan_as_all_the_chunks)
{
    unsigned seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        struct candidate all[40], taken[COUNT(all)];
        for (uint32_t i = 0; i < COUNT(all); i++) {
            all[i] = chunk(i, rand_r(&seed) % 2, (float)(rand_r(&seed) % 3 * (rand_r(&seed) % 20)),
                           CHUNK);
            all[i].idle = (float)(rand_r(&seed) % 4);
        }
        struct snapshot snapshot = full_card();
        snapshot.least_idle = trial % 2;
        snapshot.room = trial % 3 ? 0 : CHUNK * (rand_r(&seed) % 8);
        snapshot.lasting_room = trial % 4 ? 0 : snapshot.room;
        snapshot.deficit = trial % 5 || snapshot.room ? 0 : CHUNK * (rand_r(&seed) % 24);
        struct shortlist list = shortlist_new(&snapshot);
        size_t length = take_shortlist(&list, all, COUNT(all), taken);
        cr_assert_eq(planner_decide(&snapshot, taken, length),
                     planner_decide(&snapshot, all, COUNT(all)), "trial %d", trial);
        for (size_t i = 0; i < length; i++)
            cr_assert_eq(taken[i].verdict, verdict_of(all, taken[i].index), "trial %d", trial);
    }
}

Test(shortlist, is_as_long_as_the_change_and_not_the_heap)
{
    static struct candidate all[3000], taken[COUNT(all)];
    struct snapshot snapshot = full_card();
    for (uint32_t i = 0; i < COUNT(all); i++)
        all[i] = chunk(i, i < 2000, 6, CHUNK);
    struct shortlist list = shortlist_new(&snapshot);
    cr_expect_eq(take_shortlist(&list, all, COUNT(all), taken), 0);
    cr_expect_eq(list.hot_bytes, COUNT(all) * CHUNK);
    all[2500].heat = (float)shortlist_bar(&list);
    list = shortlist_new(&snapshot);
    cr_expect_eq(take_shortlist(&list, all, COUNT(all), taken), 0);
    all[2500].heat = 40;
    list = shortlist_new(&snapshot);
    cr_expect_eq(take_shortlist(&list, all, COUNT(all), taken), 2);
}

Test(planner, has_nothing_to_shed_if_nothing_may_move)
{
    struct snapshot snapshot = full_card();
    snapshot.deficit = CHUNK;
    cr_expect_eq(planner_decide(&snapshot, NULL, 0), 0);
}

Test(grounds, a_plan_stands_until_any_of_them_changes)
{
    const struct grounds then = {8 * CHUNK, 4 * CHUNK, .epoch = 7, .bar = 9, .expire_at = 100};
    cr_expect(grounds_stand(&then, &then, 9, 99));
    cr_expect_not(grounds_stand(&then, &then, 9.5, 99));
    cr_expect_not(grounds_stand(&then, &then, 9, 100));
    struct grounds changed[] = {then, then, then, then, then};
    changed[0].resident -= CHUNK;
    changed[1].spilled += CHUNK;
    changed[2].room = changed[3].lasting_room = CHUNK;
    changed[4].epoch++;
    for (size_t i = 0; i < COUNT(changed); i++)
        cr_expect_not(grounds_stand(&then, &changed[i], 0, 0), "change %zu", i);
}

Test(grounds, unused_memory_does_not_keep_a_quiet_job_planning)
{
    struct snapshot snapshot = full_card();
    struct shortlist list = shortlist_new(&snapshot);
    struct candidate unused = chunk(0, true, PLANNER_UNUSED_HEAT, CHUNK);
    shortlist_note_resident(&list, &unused);
    const struct grounds then = {.bar = shortlist_bar(&list), .expire_at = 1};
    cr_expect(grounds_stand(&then, &then, 0, 0));
    cr_expect_not(grounds_stand(&then, &then, 1, 0));
}

Test(grounds, no_plan_that_is_skipped_would_have_moved_anything)
{
    unsigned seed = 2, skipped = 0, moving = 0;
    for (int trial = 0; trial < 500; trial++) {
        struct candidate all[12], copy[COUNT(all)];
        for (uint32_t i = 0; i < COUNT(all); i++)
            all[i] = chunk(i, i < 8, i < 8 ? (float)(trial % 100 + rand_r(&seed) % 9) : 0, CHUNK);
        struct snapshot snapshot = full_card();
        snapshot.room = trial % 3 ? 0 : CHUNK;
        struct shortlist list = shortlist_new(&snapshot);
        cr_assert_eq(take_shortlist(&list, all, COUNT(all), copy), 0);
        const struct grounds then = {.bar = shortlist_bar(&list), .expire_at = 1};
        for (float hottest = 0; hottest < 400;) {
            struct candidate *used = &all[rand_r(&seed) % COUNT(all)];
            used->heat += (float)(1 + rand_r(&seed) % (used->resident ? 4 : 60));
            hottest = used->resident ? hottest : MAX(hottest, used->heat);
            memcpy(copy, all, sizeof all);
            bool stands = grounds_stand(&then, &then, hottest, 0);
            bool moves = planner_decide(&snapshot, copy, COUNT(copy));
            cr_assert(!stands || !moves, "trial %d", trial);
            skipped += stands;
            moving += moves;
        }
    }
    cr_expect(skipped > 1000 && moving > 1000);
}

/* The work done in that many milliseconds from `now`, by a thread that always has more. */
static uint64_t work_flat_out(struct duty *duty, uint64_t now, uint64_t milliseconds, uint64_t lump)
{
    uint64_t worked = 0;
    for (uint64_t end = now + milliseconds * 1000000; now < end; now += 100000) {
        if (!duty_allows_work(duty, now))
            continue;
        duty_charge(duty, lump, now);
        worked += lump;
        now += lump;
    }
    return worked;
}

Test(duty, holds_any_size_of_work_to_its_share)
{
    for (uint64_t lump = 200000; lump < 100000000; lump *= 4) {
        struct duty duty = {.part = 25, .memory = DUTY_MEMORY};
        double worked = (double)work_flat_out(&duty, 0, 100000, lump);
        cr_expect_float_eq(worked / 100e9, 0.04, 0.001);
    }
}

Test(duty, what_is_forgiven_puts_nothing_off)
{
    struct duty duty = {.part = 25, .memory = DUTY_MEMORY};
    uint64_t now = 10 * DUTY_MEMORY;
    duty_charge(&duty, DUTY_MEMORY, now);
    cr_expect_not(duty_allows_work(&duty, 2 * now));
    duty_forgive(&duty);
    cr_expect(duty_allows_work(&duty, now));
}

Test(duty, deferred_work_lengthens_the_next_rest_and_not_this_one)
{
    struct duty duty = {.part = 25, .memory = DUTY_MEMORY};
    duty_charge(&duty, 10, 0);
    duty_defer(&duty, 4);
    cr_expect(duty_allows_work(&duty, 250));
    duty_charge(&duty, 1, 250);
    duty_charge(&duty, 1, 250);
    cr_expect_not(duty_allows_work(&duty, 399));
    cr_expect(duty_allows_work(&duty, 400));
}

Test(duty, a_long_rest_saves_up_only_a_short_burst)
{
    for (uint64_t memory = DUTY_MEMORY; memory <= 4 * DUTY_MEMORY; memory *= 4) {
        struct duty duty = {.part = 25, .memory = memory};
        uint64_t worked = work_flat_out(&duty, 1000 * DUTY_MEMORY, 1000, 1000000);
        cr_expect_float_eq((double)worked, ((double)memory + 1e9) / 25, 2e6);
    }
}

/* A loop over 1.5 cards that rereads each chunk, with a plan after every chunk. It starts with too
 * short a memory, in which what is needed next looks coldest. Returns the last step's moves. */
static size_t run_loop(double passes, int steps)
{
    enum {
        CHUNKS = 96,
        RESIDENT = 64
    };
    struct heat heat[CHUNKS] = {0};
    struct candidate all[CHUNKS];
    struct pace pace = {0};
    struct snapshot snapshot = full_card();
    for (uint32_t i = 0; i < CHUNKS; i++)
        all[i] = chunk(i, i < RESIDENT, 0, CHUNK);
    size_t moves = 0;
    for (int turn = 0; turn < steps * CHUNKS; turn++) {
        moves = turn % CHUNKS ? moves : 0;
        heat_add(&heat[turn % CHUNKS], pace.epoch, passes);
        pace_advance(&pace, passes, CHUNKS);
        for (size_t i = 0; i < CHUNKS; i++)
            all[i].heat = (float)heat_now(&heat[all[i].index], pace.epoch);
        snapshot.doubt = pace.doubt;
        moves += carry_out(&snapshot, all, CHUNKS);
        for (size_t i = 0; i < CHUNKS; i++) {
            if (all[i].verdict == VERDICT_HOT)
                heat_promoted(&heat[all[i].index]);
            else if (all[i].verdict == VERDICT_COLD)
                heat_demoted(&heat[all[i].index], &pace, 1.0 / RESIDENT, 1.2);
        }
    }
    return moves;
}

Test(heat, a_loop_of_any_length_settles)
{
    cr_expect_eq(run_loop(1, 1), 0);
    cr_expect_eq(run_loop(1, 10), 0);
    cr_expect_gt(run_loop(16, 1), 0);
    cr_expect_eq(run_loop(16, 8), 0);
    cr_expect_eq(run_loop(200, 8), 0);
}

Test(heat, fades_and_then_goes_cold)
{
    struct heat heat = {0};
    heat_add(&heat, 7, 100);
    cr_expect_float_eq(heat_now(&heat, 7 + HEAT_MEMORY), 50, 0.1);
    cr_expect_eq(heat_now(&heat, 8 + HEAT_MEMORY), 0);
}

/* The first operand is on the host, and the others are in HBM. */
static double first_spilled(const void *state, size_t operand, uint64_t from, uint64_t to,
                            bool *spilled)
{
    (void)state;
    *spilled |= !operand;
    return (double)(to - from) / (operand ? rates.hbm : rates.link);
}

Test(traffic, a_short_kernel_reached_only_the_start)
{
    struct operand operand = {.extent = 8 * GIB};
    traffic_estimate(&operand, 1, GIB / rates.link, first_spilled, NULL);
    cr_expect(operand.span >= GIB && operand.span < GIB + GIB / 4);
    cr_expect_float_eq(operand.traffic, GIB, MIB);
}

Test(traffic, a_long_kernel_reread_its_operands)
{
    struct operand operands[] = {{.extent = GIB}, {.extent = MIB}};
    traffic_estimate(operands, 2, 16 * GIB / rates.link, first_spilled, NULL);
    cr_expect_eq(operands[0].span, GIB);
    cr_expect_float_eq(operands[0].traffic, 16 * GIB, 4 * MIB);
    cr_expect_gt(traffic_passes(operands[0].traffic, GIB), 10);
    cr_expect_float_eq(traffic_passes(1.4 * GIB, GIB), 1, 1e-9);
}

/* As measured: a product of 86 MiB of resident weights and a spilled vector took 2 ms. */
Test(traffic, a_slow_kernel_is_blamed_on_its_spilled_operand)
{
    struct operand operands[] = {{.extent = 8 * KIB}, {.extent = 86 * MIB}};
    cr_assert(traffic_estimate(operands, 2, 2e-3, first_spilled, NULL));
    cr_expect_gt(operands[0].traffic, 90e6);
    cr_expect_float_eq(operands[1].traffic, 86 * MIB, 1);
}

static double read_resident(const void *state, size_t operand, uint64_t from, uint64_t to,
                            bool *spilled)
{
    (void)state;
    (void)operand;
    *spilled = false;
    return (double)(to - from) / rates.hbm;
}

static double all_spilled(const void *state, size_t operand, uint64_t from, uint64_t to,
                          bool *spilled)
{
    (void)operand;
    return first_spilled(state, 0, from, to, spilled);
}

Test(traffic, an_input_and_an_output_that_crossed_together_are_a_pass_each)
{
    struct operand operands[] = {{.extent = GIB}, {.extent = GIB}};
    traffic_estimate(operands, 2, 1.01 * GIB / rates.link, all_spilled, NULL);
    for (size_t i = 0; i < 2; i++)
        cr_expect_eq(traffic_passes_alone(operands[i].traffic / GIB), 1);
    cr_expect_eq(traffic_passes_alone(0.25), 0.25);
    cr_expect_eq(traffic_passes_alone(16), 16);
}

Test(traffic, a_launch_over_a_table_heats_no_part_more_than_another)
{
    struct operand operands[] = {{.extent = 3 * GIB}, {.extent = GIB}};
    traffic_share_out(operands, 2, (double)GIB / rates.hbm, read_resident, NULL);
    for (size_t i = 0; i < 2; i++) {
        cr_expect_eq(operands[i].span, operands[i].extent);
        cr_expect_float_eq(operands[i].traffic / (double)operands[i].span, 0.25, 0.01);
    }
}
