/* A loop comes to a good schedule, even from a poor start or a wrong guess. */
#include "allocators.h"
#include "cases.h"
#include "layers.h"

enum {
    HANDLES = 4,
    PARTS = LAYERS / HANDLES,
    UPDATES = 16,
    TRIAL_LAPS = 40,
    JUDGED_LAPS = 3,
    ROUNDS = 6,
    FORGETTING_MS = 1500
};

static struct block handles[HANDLES];

/* At any one point of the lap, a handle may be all in or all out. */
static bool lap_shares_out_every_handle(void)
{
    unsigned shared = 0;
    for (size_t layer = 0; layer < LAYERS; layer++) {
        read_layer(layer, REREADS);
        for (size_t i = 0; i < HANDLES; i++) {
            size_t present = native_in_hbm(handles[i].at, handles[i].bytes);
            shared |= (unsigned)(present && present < handles[i].bytes) << i;
        }
    }
    reader_check();
    return shared == (1U << HANDLES) - 1;
}

/* The first two fit, and so are whole. An even schedule takes a part of each. */
static void whole_handles_are_cut_up(void)
{
    job_open();
    reader_start(main_stream);
    for (size_t i = 0; i < HANDLES; i++) {
        handles[i] = block_new(&allocators[ALLOCATOR_VMM], card * 3 / 2 / HANDLES, main_stream);
        struct buffer whole = buffer_adopt(handles[i].at, handles[i].bytes);
        for (size_t part = 0; part < PARTS; part++)
            layers[i * PARTS + part] = buffer_part(whole, part, PARTS);
    }
    until("\"staged\"", lap);
    AWAIT(lap_shares_out_every_handle(), sleep_ms(1));
    run_laps(lap);
}

static struct buffer state;
static CUdeviceptr state_address;

static void lap_and_update(bool hidden)
{
    read_layers(LAYERS, REREADS);
    for (int i = 0; i < UPDATES; i++) {
        if (hidden)
            gpu_add_indirect(state_address, words_of(state), 1, own.stream);
        else
            gpu_add(state.at, words_of(state), 1, own.stream);
        state.seed++;
        read_layer(i, 1);
    }
    reader_check();
    sleep_ms(10);
}

static bool is_on_the_card(struct buffer buffer)
{
    return native_in_hbm(buffer.at, buffer.bytes) > buffer.bytes / 2;
}

static void state_new(void)
{
    job_needs_simulator("compares laps, which on a card include the pauses between them");
    model_new();
    state = buffer_new(card / 4);
    state_address = allocate(sizeof state.at);
    CU(cuMemcpyHtoD(state_address, &state.at, sizeof state.at));
}

/* Once no argument shows the state, a schedule that leaves it off the card looks better. */
static void mislead(int honest_laps)
{
    for (int i = 0; i < honest_laps; i++)
        lap_and_update(false);
    AWAIT(is_on_the_card(state), lap_and_update(false));
    AWAIT(!is_on_the_card(state), lap_and_update(true));
}

/* A pause of a second, as on a busy machine, wipes the record of laps. It then takes another try,
 * after a pause of its own, or what the last one learnt could bar the misleading schedule. */
static bool state_comes_back(void)
{
    mislead(TRIAL_LAPS);
    for (int i = 0; i < TRIAL_LAPS && !is_on_the_card(state); i++)
        lap_and_update(true);
    return is_on_the_card(state);
}

static void slower_schedule_is_taken_back(void)
{
    state_new();
    AWAIT(state_comes_back(), sleep_ms(FORGETTING_MS));
    /* A schedule that promises still more gets a trial of its own. */
    for (int steady = 0, laps = 0; steady < TRIAL_LAPS / 2; laps++) {
        CHECK(laps < 4 * TRIAL_LAPS);
        lap_and_update(true);
        steady = is_on_the_card(state) ? steady + 1 : 0;
    }
    buffer_retire(state);
    model_retire();
}

/* The review that takes a schedule back may also send out a handle that the old one never knew. An
 * exported handle keeps the room for it, and the rounds are to meet that very review. */
static void handle_comes_as_a_schedule_goes_back(void)
{
    const struct allocator *vmm = &allocators[ALLOCATOR_VMM];
    state_new();
    for (int round = 0; round < ROUNDS; round++) {
        struct block block = block_new(vmm, card / 4, main_stream);
        vmm->export(&block);
        mislead(TRIAL_LAPS / 2);
        for (int i = round % 2; i < JUDGED_LAPS; i++)
            lap_and_update(true);
        block_free(block);
        block = block_new(vmm, card / 8, main_stream);
        struct buffer whole = buffer_adopt(block.at, block.bytes);
        for (int i = 0; i < JUDGED_LAPS; i++)
            lap_and_update(true);
        buffer_check(whole);
        block_free(block);
    }
    buffer_retire(state);
    model_retire();
}

/* Enough operands for a fixed set, and few enough layers to fit. One layer lies between. */
enum {
    SLICES = 4,
    LONG_LAYERS = 14,
    FIRST_LONG = LAYERS - LONG_LAYERS,
    SHORT_LAYERS = FIRST_LONG - 1,
    CRUMBS = 1024,
    REVIEWING_MS = 150
};

static void read_part(size_t layer, size_t index, size_t parts, unsigned passes)
{
    struct buffer part = buffer_part(layers[layer], index, parts);
    gpu_sum(part.at, words_of(part), passes, own.total, own.stream);
    own.wanted += gpu_sum_of_fill(words_of(part), part.seed);
}

/* After each slice come so many launches that use next to no memory. */
static void reread_slices(size_t first, size_t count, unsigned passes, int padding)
{
    for (size_t i = 0; i < count * SLICES; i++) {
        read_part(first + i / SLICES, i % SLICES, SLICES, passes);
        for (int j = 0; j < padding; j++)
            read_part(SHORT_LAYERS, CRUMBS - 1, CRUMBS, 1);
    }
    reader_check();
}

static void long_step(void)
{
    reread_slices(FIRST_LONG, LONG_LAYERS, REREADS, 1);
    sleep_ms(10);
}

static void inner_loop(void)
{
    reread_slices(0, SHORT_LAYERS, REREADS / 4, 0);
    sleep_ms(REVIEWING_MS);
}

/* It has as many launches as a long step. */
static void short_step(void)
{
    reread_slices(0, SHORT_LAYERS, REREADS / 4, 3);
    sleep_ms(REVIEWING_MS);
}

/* It rereads only some of the long step's layers, and its scratch is new each time. */
static void erratic_step(void)
{
    static size_t crumb;
    read_layers(SHORT_LAYERS, 1);
    for (size_t i = 0; i < (size_t)SHORT_LAYERS * SLICES; i++) {
        read_part(FIRST_LONG + i / SLICES, i % SLICES, SLICES, REREADS);
        read_part(SHORT_LAYERS, CRUMBS - 1 - crumb++ % (CRUMBS / 8), CRUMBS, 1);
    }
    reader_check();
    sleep_ms(REVIEWING_MS / 3);
}

/* A sixth of a long step, which thus takes two seconds. Copies meanwhile would have heat bring in
 * the other layers. */
static void piece_of_a_slow_step(void)
{
    static size_t slice;
    for (int i = 0; i < LONG_LAYERS * SLICES / 6; i++, slice++) {
        read_part(FIRST_LONG + slice / SLICES % LONG_LAYERS, slice % SLICES, SLICES, REREADS);
        for (size_t j = 0; j < (size_t)SHORT_LAYERS * REREADS / 2; j++) {
            struct buffer layer = layers[j % SHORT_LAYERS];
            CU(cuMemcpyAsync(state.at, layer.at, layer.bytes, own.stream));
        }
        reader_check();
        sleep_ms(35);
    }
}

static bool are_resident(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        if (!is_resident(layers[i]))
            return false;
    }
    return true;
}

/* False after a pause, as on a busy machine, that may have handed placement over to heat. */
static bool interrupt_briskly(int steps, void (*step)(void))
{
    AWAIT(are_resident(FIRST_LONG, LONG_LAYERS), long_step());
    bool is_brisk = true;
    for (int i = -TRIAL_LAPS / 2; i < steps; i++) {
        double began = test_wall_seconds();
        (i < 0 ? long_step : step)();
        is_brisk &= test_wall_seconds() - began < FORGETTING_MS / 2e3;
    }
    return is_brisk;
}

/* If short steps that agree go on, they get a set of their own. */
static void fixed_set_outlasts(int steps, void (*step)(void))
{
    model_new();
    until("\"loop\"", long_step);
    AWAIT(interrupt_briskly(steps, step), long_step());
    CHECK(are_resident(FIRST_LONG, LONG_LAYERS));
    AWAIT(are_resident(0, SHORT_LAYERS), short_step());
    model_retire();
}

static void fixed_set_outlasts_other_shapes(void)
{
    fixed_set_outlasts(2, short_step);
}

static void fixed_set_outlasts_an_inner_loop(void)
{
    fixed_set_outlasts(4, inner_loop);
}

static void fixed_set_outlasts_erratic_steps(void)
{
    fixed_set_outlasts(12, erratic_step);
}

static void fixed_set_outlasts_a_slow_lap(void)
{
    job_open();
    state.at = allocate(card * 3 / 2 / LAYERS);
    model_load();
    until("\"loop\"", long_step);
    AWAIT(interrupt_briskly(5, piece_of_a_slow_step), long_step());
    CHECK(are_resident(FIRST_LONG, LONG_LAYERS));
    model_retire();
}

/* With so many passes a long step is seconds of work, which a thread queues at once and awaits. */
enum {
    HEAVY_REREADS = 1 << 18
};

static void heavy_step(void)
{
    reread_slices(FIRST_LONG, LONG_LAYERS, HEAVY_REREADS, 1);
    sleep_ms(10);
}

/* Were heat to have the say after the wait, it would bring in the inner loop's layers. */
static void fixed_set_outlasts_the_wait_for_a_lap(void)
{
    job_needs_simulator("would read in place for minutes");
    model_new();
    until("\"loop\"", heavy_step);
    for (int i = 0; i < TRIAL_LAPS / 2; i++)
        heavy_step();
    size_t by_heat = moves_for("\"hot\"");
    sleep_ms(FORGETTING_MS);
    for (int i = 0; i < 4; i++) {
        reread_slices(0, SHORT_LAYERS, HEAVY_REREADS, 0);
        sleep_ms(REVIEWING_MS);
    }
    CHECK_EQ(moves_for("\"hot\""), by_heat);
    model_retire();
}

enum {
    UNLISTED = 3,
    NEWCOMERS = 4
};

/* Some of a long step's layers give way to others that are read once. */
static void shifted_step(void)
{
    read_layers(NEWCOMERS, 1);
    reread_slices(FIRST_LONG + UNLISTED, LONG_LAYERS - UNLISTED, REREADS, 1);
    sleep_ms(10);
}

/* Copies show heat what the lap leaves out. */
static void shifted_step_with_copies(void)
{
    for (size_t i = FIRST_LONG; i < FIRST_LONG + UNLISTED; i++)
        CU(cuMemcpyAsync(layers[i].at, layers[i].at, layers[i].bytes, own.stream));
    shifted_step();
}

static void fixed_set_keeps_what_is_still_used(void)
{
    model_new();
    until("\"loop\"", long_step);
    AWAIT(interrupt_briskly(2 * TRIAL_LAPS, shifted_step_with_copies), long_step());
    CHECK(are_resident(FIRST_LONG, UNLISTED));
    AWAIT(!are_resident(FIRST_LONG, UNLISTED), shifted_step());
    model_retire();
}

/* Most blocks first hold a small tensor near their start, and then one that fills them. */
static void lap_over_strewn_blocks(void)
{
    for (size_t i = 0; i < LAYERS; i++) {
        if (i % SLICES)
            read_part(i, CRUMBS / 16, CRUMBS, 1);
        read_layer(i, REREADS);
        read_part(i, 0, CRUMBS, 1);
    }
    reader_check();
}

static void operands_that_look_small(void)
{
    job_needs_simulator("has operands that look small only at its sizes");
    learn(lap_over_strewn_blocks);
    run_laps(lap_over_strewn_blocks);
    run_laps(lap_over_strewn_blocks);
    model_retire();
}

static struct buffer scratch;

static void read_crumb(size_t index)
{
    struct buffer crumb = buffer_part(scratch, index, CRUMBS);
    gpu_sum(crumb.at, 1, 1, own.total, own.stream);
    own.wanted += gpu_sum_of_fill(1, crumb.seed);
}

/* All but the last layers reread all the scratch. Most of that seems to be of a tensor that is
 * hardly used, behind one that is alive at the same time. */
static void lap_with_cut_scratch(void)
{
    for (size_t i = 0; i < LAYERS - SLICES; i++) {
        struct gpu_operation product = {.count = 2};
        product.operands[1] =
            (struct gpu_operand){scratch.at, .words = words_of(scratch), .passes = REREADS / 2};
        multiply_layer(i, product);
        own.wanted += gpu_sum_of_fill(words_of(scratch), scratch.seed);
        read_crumb(CRUMBS / 4);
    }
    read_crumb(CRUMBS / 3);
    for (size_t i = LAYERS - SLICES; i < LAYERS; i++)
        read_layer(i, REREADS);
    reader_check();
}

static bool scratch_stays(void)
{
    for (int i = 0; i < TRIAL_LAPS / 4; i++) {
        lap_with_cut_scratch();
        sleep_ms(10);
        if (!is_resident(scratch))
            return false;
    }
    return true;
}

/* So much is spilled that every launch has staged weights. */
static void operand_is_cut_short_beside_staged_ones(void)
{
    job_needs_simulator("stages a part of every layer only at its sizes");
    job_open();
    reader_start(main_stream);
    scratch = buffer_new(card / 8);
    for (size_t i = 0; i < LAYERS; i++)
        layers[i] = buffer_new(card / 8);
    until("\"staged\"", lap_with_cut_scratch);
    AWAIT(scratch_stays(), sleep_ms(10));
    CHECK(!moves_for("\"staging-failed\""));
    model_retire();
}

const struct test_case learning_cases[] = {
    {"staging/whole-handles-are-cut-up",
     whole_handles_are_cut_up,
     {MAPPED_ONLY},
     .verify = verify_staged},
    {"staging/slower-schedule-is-taken-back", slower_schedule_is_taken_back,
     .verify = verify_staged},
    {"staging/handle-comes-as-a-schedule-goes-back",
     handle_comes_as_a_schedule_goes_back,
     {MAPPED_ONLY},
     .verify = verify_staged},
    {.name = "staging/fixed-set-outlasts-other-shapes", .run = fixed_set_outlasts_other_shapes},
    {.name = "staging/fixed-set-outlasts-an-inner-loop", .run = fixed_set_outlasts_an_inner_loop},
    {.name = "staging/fixed-set-outlasts-erratic-steps",
     .run = fixed_set_outlasts_erratic_steps,
     {MAPPED_ONLY}},
    {.name = "staging/fixed-set-outlasts-a-slow-lap", .run = fixed_set_outlasts_a_slow_lap},
    {.name = "staging/fixed-set-outlasts-the-wait-for-a-lap",
     .run = fixed_set_outlasts_the_wait_for_a_lap,
     {MAPPED_ONLY}},
    {.name = "staging/fixed-set-keeps-what-is-still-used",
     .run = fixed_set_keeps_what_is_still_used},
    {"staging/operands-that-look-small", operands_that_look_small, .verify = verify_staged},
    {"staging/operand-is-cut-short-beside-staged-ones",
     operand_is_cut_short_beside_staged_ones,
     {"CUDASIM_HBM=256M", "VRAMPOOL_HBM=64M", "VRAMPOOL_TIERS=host=1G"},
     .managed = true,
     .verify = verify_staged},
    {0},
};
