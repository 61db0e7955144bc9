/* The scout, over a toy card that is driven as the sampler drives a real one. */
#include "policy/scout.h"
#include "support.h"

#include <criterion/criterion.h>

#define CHUNKS 768
#define CARD 512
#define CLEARED (CARD / 16)
#define HBM_READ 0.7e-6
#define LINK_READ 41e-6
#define FAULT 260e-6
#define LEAST_STEP 0.002

static struct scout scout;
static struct watch watches[CHUNKS];
static uint64_t watched_at[CHUNKS], launches;
static double wall, stalled;
static size_t swaps, room;
static uint64_t state = 5;

static void begin(void)
{
    scout = scout_new(0);
    for (size_t i = 0; i < CARD; i++)
        watches[i].resident = true;
}

TestSuite(scout, .init = begin);

static struct place place(size_t index)
{
    return (struct place){watches, CHUNKS, index};
}

static void move(size_t index)
{
    watches[index].resident = !watches[index].resident;
    scout_moved(&scout, &watches[index], !watches[index].resident);
}

static void send_coldest_out(void)
{
    size_t victim = CHUNKS;
    for (size_t i = 0; i < CHUNKS; i++) {
        if (watches[i].resident && (victim == CHUNKS || scout_heat(&scout, place(i), 1) <
                                                            scout_heat(&scout, place(victim), 1)))
            victim = i;
    }
    move(victim);
    room++;
    swaps++;
}

static void place_and_watch(void)
{
    for (size_t i = 0; i < CHUNKS; i++) {
        scout_expire(&scout, place(i), launches - watched_at[i]);
        if (watches[i].wanted) {
            cr_assert(room--, "chunk %zu came in with no room for it", i);
            move(i);
        }
    }
    for (size_t due = scout_trials_due(&scout, CLEARED - room); due; due--)
        send_coldest_out();
    scout_begin_round(&scout, room);
    for (size_t i = 0; i < CHUNKS; i++)
        scout_count(&scout, &watches[i]);
    for (size_t i = 0; i < CHUNKS; i++) {
        scout_assign(&scout, &watches[i]);
        if (watches[i].since == scout.clock)
            watched_at[i] = launches;
    }
}

/* Returns how many of the step's reads crossed the link. */
static size_t step(bool (*is_read)(size_t index))
{
    bool touched[CHUNKS] = {0};
    double seconds = 0;
    size_t remote = 0;
    for (size_t i = 0; i < CHUNKS; i++) {
        if (!is_read(i))
            continue;
        touched[i] = watches[i].role;
        remote += !watches[i].resident;
        seconds += (watches[i].resident ? HBM_READ : LINK_READ) + touched[i] * FAULT;
        stalled += touched[i] * FAULT;
    }
    seconds = seconds > LEAST_STEP ? seconds : LEAST_STEP;
    wall += seconds;
    launches++;
    scout_advance(&scout, 1, seconds);
    for (size_t i = 0; i < CHUNKS; i++) {
        if (touched[i]) {
            scout_charge(&scout, watches[i].role, FAULT);
            scout_touched(&scout, place(i), launches - watched_at[i]);
        }
    }
    place_and_watch();
    return remote;
}

/* Returns the last step's figure. `stalled` and `swaps` then cover this run alone. */
static size_t run(bool (*is_read)(size_t index), double seconds)
{
    size_t remote = 0;
    stalled = 0;
    swaps = 0;
    for (double end = wall + seconds; wall < end;)
        remote = step(is_read);
    return remote;
}

static bool everything(size_t index)
{
    return index < CHUNKS;
}

static bool last_quarter_card(size_t index)
{
    return index >= CHUNKS - CARD / 4;
}

static bool every_sixth(size_t index)
{
    return index % 6 == 0;
}

static bool any_tenth(size_t index)
{
    (void)index;
    return random_next(&state) % 10 == 0;
}

Test(scout, a_loop_is_recognised_and_left_alone)
{
    run(everything, 3);
    cr_expect(scout_sees_loop(&scout));
    run(everything, 10);
    cr_expect_lt(stalled, 0.02 * 10);
    cr_expect_lt(swaps, CARD / 16);
}

Test(scout, a_hot_set_is_found_wherever_it_goes)
{
    cr_expect_lt(run(last_quarter_card, 3), CARD / 4 / 20);
    cr_expect_lt(run(every_sixth, 3), CARD / 4 / 20);
    cr_expect_not(scout_sees_loop(&scout));
}

Test(scout, a_hot_set_is_found_after_a_long_loop)
{
    run(everything, 20);
    cr_expect_lt(run(last_quarter_card, 5), CARD / 4 / 20);
}

Test(scout, a_loop_after_a_hot_set_soon_stops_the_moves)
{
    run(last_quarter_card, 1);
    run(everything, 3);
    run(everything, 5);
    cr_expect_lt(stalled, 0.02 * 5);
}

Test(scout, uniformly_random_use_is_not_chased)
{
    run(any_tenth, 3);
    run(any_tenth, 20);
    cr_expect_lt(stalled, 0.02 * 20);
}

Test(scout, what_arguments_explain_is_never_let_in)
{
    for (size_t i = 0; i < CHUNKS; i++)
        watches[i].explained = true;
    run(last_quarter_card, 3);
    cr_expect_eq(swaps, 0);
}

Test(scout, a_pause_and_a_burst_of_launches_are_not_silence)
{
    run(everything, 1);
    size_t index = 0;
    while (!watches[index].resident)
        index++;
    scout.moves.funds = 1;
    move(index);
    cr_assert_eq(watches[index].role, ROLE_TRIAL);
    scout_advance(&scout, 1000, 3600);
    scout_expire(&scout, place(index), 1000);
    cr_expect_eq(watches[index].role, ROLE_TRIAL);
}

Test(scout, an_entry_waits_for_the_touches_asked_for)
{
    scout = scout_new(3);
    watches[CARD].role = ROLE_ENTRY;
    for (int touch = 1; touch <= 3; touch++) {
        scout_touched(&scout, place(CARD), 1);
        cr_expect_eq(watches[CARD].wanted, touch == 3);
    }
}
