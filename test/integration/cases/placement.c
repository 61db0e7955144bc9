/* Where memory goes as a job grows and shrinks. */
#include "cases.h"
#include "job.h"

#include <sys/param.h>

#include <stdlib.h>

static void check_nothing_on_stderr(void)
{
    char *errors = test_read_file(test_scratch_path("stderr"));
    CHECK_MSG(errors && !*errors, "there is output on stderr");
    free(errors);
}

static void job_that_fits(void)
{
    job_open();
    struct buffer buffers[4];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < TEST_COUNT(buffers); i++)
            buffers[i] = buffer_new(card / TEST_COUNT(buffers));
        if (round)
            heat_at_length(buffers[3]);
        for (size_t i = 0; i < TEST_COUNT(buffers); i++) {
            CHECK(is_resident(buffers[i]));
            buffer_retire(buffers[i]);
        }
    }
}

static void nothing_spilled(void)
{
    check_nothing_on_stderr();
    CHECK_EQ(events_counter("allocations"), 8);
    CHECK_EQ(events_counter("peak_spilled_bytes"), 0);
    CHECK_EQ(events_counter("gate_closings"), 0);
    CHECK(events_counter("launches") >= 8);
}

/* 97% of the card, a spike to 122%, then a steady 78%. */
static void spike(void)
{
    job_open();
    struct buffer early = buffer_new(card / 32 * 14), base = buffer_new(card / 32 * 17);
    CHECK(is_resident(early) && is_resident(base));
    check_nothing_on_stderr();

    struct buffer late = buffer_new(card / 4);
    CHECK(!is_resident(early) || !is_resident(base) || !is_resident(late));
    CHECK_EQ(count_messages("spill"), 1);
    buffer_retire(early);
    AWAIT(is_resident(base) && is_resident(late), {
        buffer_sweep(base);
        buffer_sweep(late);
    });
    CHECK_EQ(native_in_hbm(late.at, late.bytes), late.bytes);
    buffer_retire(buffer_new(card));
    CHECK_EQ(count_messages(""), 1);
}

static void spilled_data_returns_while_idle(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4 * 3);
    let_return(overflow.spilled, overflow.ballast);
    buffer_retire(overflow.spilled);
}

static void first_fit(void)
{
    job_open();
    struct buffer first = buffer_new(card / 4 * 3), second = buffer_new(card / 2);
    struct buffer third = buffer_new(card / 8);
    CHECK(is_resident(first) && in_hbm(second) == 0 && is_resident(third));
    heat_at_length(second);
    buffer_retire(first);
    heat_at_length(second);
    CHECK_EQ(events_count(EVENT_MOVE), 0);
    CHECK_EQ(native_in_hbm(second.at, second.bytes), 0);
    buffer_retire(second);
    buffer_retire(third);
}

/* Modules and graphs need HBM that cannot be redirected. */
static void headroom(void)
{
    job_open();
    allocate(card);
    CHECK_EQ(native_free_bytes(), 0);
    CHECK_EQ(count_messages(""), 0);
    allocate(card / 8);
    AWAIT(native_free_bytes() >= card / 100 / 2, sleep_ms(5));
    CHECK(native_free_bytes() <= card / 25);

    CUdeviceptr drivers_own;
    CU(NATIVE(cuMemAlloc)(&drivers_own, native_free_bytes()));
    AWAIT(native_free_bytes() >= card / 100 / 2, sleep_ms(5));
}

static void scratch_borrows_headroom(void)
{
    gpu_open();
    CU(cuDeviceTotalMem(&card, gpu.device));
    allocate(card + card / 8);
    for (int i = 0; i < 20; i++) {
        AWAIT(native_free_bytes() >= card / 100 / 2, sleep_ms(5));
        CHECK_EQ(native_in_hbm(allocate(GRANULE), GRANULE), GRANULE);
    }
}

/* What makes the headroom good again is memory that has gone cold, and not the loans themselves.
 * One that has lain unused for a tenth of a second may go first. */
static void new_scratch_outlasts_cold_data(void)
{
    job_needs_simulator("counts on the time of a pass");
    gpu_open();
    CU(cuDeviceTotalMem(&card, gpu.device));
    size_t bytes = card + card / 8;
    CUdeviceptr ballast = allocate(bytes), total = allocate(sizeof(uint64_t));
    for (int i = 0; i < 50; i++, sleep_ms(20)) {
        size_t skipped = i < 10 ? 0 : bytes - card / 16;
        gpu_sum(ballast + skipped, (bytes - skipped) / sizeof(uint64_t), i < 10 ? 1 : 1000, total,
                main_stream);
        CU(cuStreamSynchronize(main_stream));
    }
    idle_at_length();
    double began = test_wall_seconds();
    CUdeviceptr first = allocate(GRANULE);
    for (size_t left = native_free_bytes(); left >= card / 100 / 2; left -= GRANULE)
        allocate(GRANULE);
    AWAIT(native_free_bytes() >= card / 100 / 2, sleep_ms(1));
    CHECK(native_in_hbm(first, GRANULE) || test_wall_seconds() > began + 0.1);
}

static void cap_holds_on_a_larger_card(void)
{
    job_open();
    CHECK_EQ(card, 64 * MIB);
    size_t before = native_free_bytes();
    struct overflow overflow = overflow_new(card / 2);
    CHECK_EQ(before - native_free_bytes(), card);
    pull_in(overflow.spilled);
    CHECK(before - native_free_bytes() <= card);
    overflow_retire(overflow);
}

static void check_filled(CUdeviceptr at, size_t bytes, uint64_t seed, CUdeviceptr word)
{
    size_t words = bytes / sizeof(uint64_t);
    CHECK_EQ(gpu_read_sum(at, words, word, NULL), gpu_sum_of_fill(words, seed));
}

/* With no cap, so that on a real card it is the driver that runs out. */
static void whole_card(void)
{
    enum {
        PIECES = 100
    };
    gpu_open();
    size_t total, piece, count = 0;
    CU(cuDeviceTotalMem(&total, gpu.device));
    piece = MAX(total / (PIECES - 4) / GRANULE, 1) * GRANULE;
    CUdeviceptr word = host_word(), at[PIECES];
    while (native_free_bytes() >= piece + 2 * GRANULE && count < PIECES - 1)
        at[count++] = allocate(piece);
    CHECK_EQ(count_messages(""), 0);
    while (!count_messages("spill"))
        allocate(native_free_bytes() > GRANULE ? GRANULE : GRANULE / 4);
    CHECK(native_free_bytes() >= total / 100 / 2);
    CUdeviceptr last = at[count++] = allocate(piece);
    CHECK(native_in_hbm(last, piece) < piece);

    gpu_load_kernels();
    for (size_t i = 0; i < count; i++)
        gpu_fill(at[i], piece / sizeof(uint64_t), i, NULL);
    AWAIT(native_in_hbm(last, piece) == piece, check_filled(last, piece, count - 1, word));
    for (size_t i = 0; i < count; i++)
        check_filled(at[i], piece, i, word);
}

const struct test_case placement_cases[] = {
    {.name = "placement/job-that-fits", .run = job_that_fits, .verify = nothing_spilled},
    {.name = "placement/spike-is-announced-and-undone", .run = spike},
    {.name = "placement/spilled-data-returns-while-idle", .run = spilled_data_returns_while_idle},
    {.name = "placement/first-fit", .run = first_fit, {"VRAMPOOL_POLICY=first-fit"}},
    {.name = "placement/headroom-after-the-first-spill", .run = headroom, {"CUDASIM_HBM=512M"}},
    {.name = "placement/whole-card",
     .run = whole_card,
     {"VRAMPOOL_HBM", "VRAMPOOL_TIERS=host=8G"},
     .alone = true},
    {.name = "placement/scratch-borrows-headroom",
     .run = scratch_borrows_headroom,
     {"CUDASIM_HBM=2G"}},
    {.name = "placement/new-scratch-outlasts-cold-data",
     .run = new_scratch_outlasts_cold_data,
     {"CUDASIM_HBM=2G", MAPPED_ONLY}},
    {.name = "placement/cap-holds", .run = cap_holds_on_a_larger_card, {CAPPED_CARD}},
    {0},
};
