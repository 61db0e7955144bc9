#include "sampler/script.h"

#include <criterion/criterion.h>

enum {
    LAYERS = 20,
    STOPS = 2 * LAYERS,
    KERNEL = SUBJECT_KERNEL,
    SCRATCH = 1,
    OTHER_SCRATCH
};

const struct engine managed_engine;

/* Each layer has a launch that is known by its weights, and one that is known by its scratch. */
static struct sign sign_at(uint32_t place)
{
    return (struct sign){KERNEL, true, 1, {place % 2 ? SCRATCH : 1000 + place}};
}

/* From the place `changed` on, the layers have other scratch. */
static struct script *script_with(uint32_t at, bool scratch_has_needs, uint32_t changed)
{
    struct script *script = script_new(STOPS, STOPS, STOPS);
    for (uint32_t place = 0; place < STOPS; place++) {
        uint64_t pointer = sign_at(place).pointers[0];
        pointer = pointer == SCRATCH && place >= changed ? OTHER_SCRATCH : pointer;
        script->stops[script->stop_count++] =
            (struct stop){.words = {script_word(KERNEL, pointer), pointer, KERNEL},
                          .first = script->need_count,
                          .count = scratch_has_needs || pointer != SCRATCH};
        if (script->stops[place].count)
            script->needs[script->need_count++].staged = place % 2 ? LAYERS : place / 2;
    }
    script->staged_count = LAYERS + 1;
    script->at = at;
    cr_assert(script_index(script));
    return script;
}

static struct script *script_from(uint32_t at, bool scratch_has_needs)
{
    return script_with(at, scratch_has_needs, STOPS);
}

Test(script, finds_its_place_within_two_layers_though_they_share_their_scratch)
{
    for (uint32_t at = 0; at < STOPS; at++) {
        struct script *script = script_from(at, true);
        for (uint32_t place = 0; place < 2 * STOPS; place++) {
            struct sign sign = sign_at(place % STOPS);
            const struct stop *stop = script_advance(script, &sign);
            cr_assert(place < 4 || stop == &script->stops[place % STOPS], "from %u at %u", at,
                      place);
        }
        script_free(script);
    }
}

Test(script, weights_show_the_place_though_their_launch_is_given_scratch_too)
{
    for (uint32_t at = 0; at < STOPS; at++) {
        struct script *script = script_from(at, true);
        for (uint32_t place = 0; place < STOPS; place++) {
            struct sign sign = sign_at(place);
            sign.pointers[sign.count++] = SCRATCH;
            const struct stop *stop = script_advance(script, &sign);
            cr_assert(place < 4 || stop == &script->stops[place], "from %u at %u", at, place);
        }
        script_free(script);
    }
}

Test(script, scratch_that_is_elsewhere_in_this_lap_does_not_lose_the_place)
{
    struct script *script = script_from(0, false);
    for (uint32_t place = 0; place < 2 * STOPS; place += 2) {
        struct sign sign = sign_at(place % STOPS), scratch = sign_at(1);
        cr_assert_eq(script_advance(script, &sign), &script->stops[place % STOPS]);
        for (uint32_t i = 0; i < place % 7; i++)
            script_advance(script, &scratch);
    }
    script_free(script);
}

Test(script, nor_does_staged_scratch_that_far_layers_had_in_another_lap)
{
    struct script *script = script_with(0, true, STOPS / 2);
    struct sign scratch = {KERNEL, true, 1, {OTHER_SCRATCH}};
    for (uint32_t place = 0; place < STOPS / 4; place += 2) {
        struct sign sign = sign_at(place);
        cr_assert_eq(script_advance(script, &sign), &script->stops[place]);
        cr_assert_null(script_advance(script, &scratch));
        cr_assert_null(script_advance(script, &scratch));
    }
    script_free(script);
}

/* Returns in how many of them the cell came as a copy. */
static int make_trips(struct script *script, int count, bool seems_written)
{
    static uint64_t batch;
    struct range range = {.chunk_bytes = 1, .bytes = 1};
    int copies = 0;
    while (count--) {
        bool is_copy = staged_is_copied(script->staged);
        copies += is_copy;
        script->moves[0] = (struct move){&range, .to = TIER_HBM, .done = true};
        script_moved(script, 1, ++batch);
        script->moves[0].to = TIER_HOST;
        script_moved(script, 1, ++batch);
        if (is_copy && seems_written)
            script_suspect_writes(script, batch);
    }
    return copies;
}

Test(script, a_cell_that_is_written_is_seldom_tried_as_a_copy_and_a_false_alarm_passes)
{
    struct script *script = script_from(0, true);
    for (int alarm = 0; alarm < 5; alarm++) {
        cr_assert_eq(make_trips(script, 2, true), 2);
        cr_assert_eq(make_trips(script, 20, false), 16);
    }
    cr_expect_leq(make_trips(script, 1000, true), 10);
    script_free(script);
}

static struct script *script_at_addresses(bool reversed)
{
    struct script *script = script_from(0, true);
    for (uint32_t i = 0; i <= LAYERS; i++)
        script->staged[i].address = 1000 + (reversed ? LAYERS - i : i);
    return script;
}

Test(script, one_with_the_same_cells_goes_on_where_the_last_was)
{
    struct script *last = script_at_addresses(false), *next = script_at_addresses(true);
    last->staged[3].present = 64;
    last->staged[3].used = 7;
    last->staged[3].fetched = 5;
    last->staged[3].in_window = true;
    last->window[last->window_count++] = 3;
    const struct staged *heir = &next->staged[LAYERS - 3];
    next->staged[0].address++;
    cr_expect_not(script_inherit(next, last), "one cell is another");
    cr_expect(!heir->present && !next->window_count);
    next->staged[0].address--;
    cr_assert(script_inherit(next, last));
    cr_expect(heir->present == 64 && heir->used == 7 && heir->fetched == 5);
    cr_expect(next->window_count == 1 && next->window[0] == LAYERS - 3);
    cr_expect_eq(next->staged[LAYERS].needs, LAYERS, "the new lap's own figures stay");
    script_free(last);
    script_free(next);
}
