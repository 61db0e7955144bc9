/* The managed engine finds heat that no argument shows, and trusts nothing that tells it so. */
#include "cases.h"
#include "job.h"
#include "json.h"

enum {
    PARTS = 6, /* of a buffer of 1.5 cards */
    GAIN = 5   /* far less than HBM's over any link */
};

/* Reads it through a masked pointer, checks the sum, and returns the kernel's time. */
static double read_at_once(struct buffer buffer)
{
    static CUdeviceptr table, sum;
    if (!table) {
        table = host_word();
        sum = host_word();
    }
    *(CUdeviceptr *)table = buffer.at ^ GPU_MASK;
    *(uint64_t *)sum = 0;
    struct gpu_timer timer = gpu_timer_start(main_stream);
    gpu_sum_blocks(table, 1, words_of(buffer), 1, sum, main_stream);
    double seconds = gpu_timer_stop(timer);
    CHECK_EQ(*(volatile uint64_t *)sum, gpu_sum_of_fill(words_of(buffer), buffer.seed));
    return seconds;
}

static double read_unseen(struct buffer buffer)
{
    double seconds = read_at_once(buffer);
    sleep_ms(1);
    return seconds;
}

static void read_unseen_for(struct buffer buffer, double seconds)
{
    for (double until = test_wall_seconds() + seconds; test_wall_seconds() < until;)
        read_unseen(buffer);
}

/* The kernel's own time is the judge, since advice and the log only say what was meant. */
static void hot_part_shifts(void)
{
    static const size_t turns[] = {PARTS - 1, 1, PARTS - 2};
    job_open();
    struct buffer whole = buffer_new(card / 4 * PARTS);
    double resident = read_unseen(buffer_part(whole, 0, PARTS));
    CHECK(read_unseen(buffer_part(whole, PARTS - 1, PARTS)) > GAIN * resident);
    for (size_t i = 0; i < TEST_COUNT(turns); i++) {
        struct buffer hot = buffer_part(whole, turns[i], PARTS);
        AWAIT(read_unseen(hot) < 2 * resident, CHECK(in_hbm(whole) <= card));
    }
    buffer_retire(whole);
    CHECK_EQ(count_messages(""), 1);
}

static void driver_never_evicted(void)
{
    CHECK(events_counter("moved_out_bytes") > 0);
    if (job_is_simulated())
        CHECK_EQ(simulator_total("evicted_bytes"), 0);
}

static void hidden_data_moves_in(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 8);
    AWAIT(is_resident(overflow.spilled), read_unseen(overflow.spilled));
    overflow_retire(overflow);
    CHECK_EQ(count_messages(""), 1);
}

static bool step_finds_scratch_resident(struct buffer weights, struct buffer scratch)
{
    static CUdeviceptr total;
    total = total ? total : host_word();
    gpu_sum(weights.at, words_of(weights), 1, total, main_stream);
    for (int i = 0; i < 20; i++)
        gpu_sum(scratch.at, 2048, 10000, total, main_stream);
    finish_work();
    return is_resident(scratch);
}

/* Nearly any page that a probe can stand on is silent, though arguments show the block to be hot.
 * They count only once a launch is timed, or after half a second. Till then it may leave. */
static void scratch_is_believed(void)
{
    job_open();
    struct buffer scratch = buffer_new(GRANULE), weights = buffer_new(card);
    idle_at_length();
    for (double until = test_wall_seconds() + 0.6; test_wall_seconds() < until; sleep_ms(2))
        step_finds_scratch_resident(weights, scratch);
    AWAIT(step_finds_scratch_resident(weights, scratch), sleep_ms(2));
    for (double until = test_wall_seconds() + 5; test_wall_seconds() < until; sleep_ms(2))
        CHECK(step_finds_scratch_resident(weights, scratch));
    buffer_retire(weights);
    buffer_retire(scratch);
}

/* A probe stands on one page, and that may be among those which are not read. */
static void partly_read_blocks_move_in(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 8);
    size_t blocks = overflow.spilled.bytes / GRANULE;
    AWAIT(is_resident(overflow.spilled), {
        for (size_t i = 0; i < blocks; i++)
            read_unseen(buffer_part(overflow.spilled, 4 * i, 4 * blocks));
    });
    overflow_retire(overflow);
}

/* As a KV cache that hands out the blocks which have been free longest. */
static void pool_is_followed_ahead(void)
{
    enum {
        PIECES = 12,
        USED = 3,
        READS = 10
    };
    job_open();
    struct buffer pieces[PIECES];
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = buffer_new(card / 8);
    bool left[PIECES] = {0};
    size_t first = 0, early = 0;
    AWAIT(early == PIECES / 2, {
        for (size_t i = 0; i < (size_t)READS * USED; i++)
            read_unseen(pieces[(first + i % USED) % PIECES]);
        size_t next = (first++ + USED) % PIECES;
        early += left[next] && is_resident(pieces[next]);
        for (size_t i = 0; i < PIECES; i++)
            left[i] = left[i] || !in_hbm(pieces[i]);
        for (size_t i = 0; i < USED; i++)
            left[(first + i) % PIECES] = false;
    });
    for (size_t i = 0; i < PIECES; i++)
        buffer_retire(pieces[i]);
}

static void hidden_loop_is_left_alone(void)
{
    job_open();
    struct buffer whole = buffer_new(card / 4 * PARTS);
    AWAIT(count_messages(TOO_HOT) > 0, read_unseen(whole));
    size_t moves = events_count(EVENT_MOVE);
    read_unseen_for(whole, 0.5);
    CHECK_EQ(events_count(EVENT_MOVE), moves);
    buffer_retire(whole);
}

/* Too restless to be followed within any share that is tested here. */
static void read_a_shifting_part(struct buffer whole)
{
    static size_t steps;
    size_t blocks = whole.bytes / GRANULE, shifts = steps++ / 12;
    for (size_t i = 0; i < blocks / 4; i++)
        read_at_once(buffer_part(whole, (shifts * 17 + i) * 7 % blocks, blocks));
    sleep_ms(1);
}

static void limit_is_reported_once(void)
{
    job_open();
    struct buffer whole = buffer_new(card / 4 * PARTS);
    AWAIT(count_messages("PROBE_SHARE") > 0, read_a_shifting_part(whole));
    for (int i = 0; i < 100; i++)
        read_a_shifting_part(whole);
    CHECK_EQ(count_messages("PROBE_SHARE"), 1);
    buffer_retire(whole);
}

static void shift_for_four_seconds(void)
{
    job_open();
    struct buffer whole = buffer_new(card / 4 * PARTS);
    for (double until = test_wall_seconds() + 4; test_wall_seconds() < until;)
        read_a_shifting_part(whole);
    CHECK_EQ(count_messages("PROBE_SHARE"), 0);
    buffer_retire(whole);
}

/* Of those seconds and the savings, with a touch of each probe that was left standing. */
static void stalls_kept_to_a_thousandth(void)
{
    double stalled = 1e-9 * (double)events_counter("probe_stall_ns");
    CHECK_MSG(stalled > 0 && stalled < 0.001 * (4 + 1.5) + 0.002, "stalled for %g s", stalled);
}

/* No fault may move a block behind the planner's back. 8 MiB go each way, at 4 MiB a second. */
static void hidden_data_keeps_to_the_rate(void)
{
    double started = test_wall_seconds();
    hidden_data_moves_in();
    CHECK(test_wall_seconds() - started >= 2);
}

static void hidden_data_is_held_back(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 8);
    read_unseen_for(overflow.spilled, 1);
    CHECK_EQ(in_hbm(overflow.spilled), 0);
    overflow_retire(overflow);
}

static uint64_t evidence_of_arrivals(const char *key)
{
    uint64_t total = 0;
    struct events log = events_read();
    for (const struct event *event = log.all; event < log.all + log.count; event++) {
        if (event->kind != EVENT_MOVE)
            continue;
        const char *evidence = json_find(event->line, "evidence");
        CHECK_MSG(evidence && json_integer(evidence, "chunks") > 0, "no evidence: %s", event->line);
        if (json_has_text(event->line, "reason", "hot") ||
            json_has_text(event->line, "reason", "fault"))
            total += json_integer(evidence, key);
    }
    return total;
}

static void faults_were_the_evidence(void)
{
    uint64_t cited = evidence_of_arrivals("faults");
    CHECK(cited > 0 && cited <= events_counter("fault_events"));
    CHECK(events_counter("probes") > 0);
    CHECK(events_counter("probe_stall_ns") > 0);
    CHECK_EQ(events_counter("dropped_events"), 0);
    if (!job_is_simulated())
        return;
    CHECK_EQ(events_counter("faults"), simulator_total("faults"));
    CHECK_EQ(events_counter("migrated_in_bytes"), simulator_total("migrated_bytes_in"));
    CHECK_EQ(events_counter("migrated_out_bytes"), simulator_total("migrated_bytes_out"));
}

static void arguments_alone(void)
{
    job_open();
    run_small_job();
    run_small_job();
    CHECK_EQ(count_messages("nvidia-uvm-tools"), 1);
    CHECK_EQ(count_messages(""), 2);
}

static void passes_were_the_evidence(void)
{
    CHECK(evidence_of_arrivals("passes") > 0);
    CHECK_EQ(evidence_of_arrivals("faults"), 0);
    CHECK_EQ(events_counter("fault_events"), 0);
}

/* Writes as well as reads, so that a page that went astray would show. */
static void work_on_each_part(struct buffer whole)
{
    for (size_t i = 0; i < PARTS; i++) {
        struct buffer part = buffer_part(whole, PARTS - 1 - i, PARTS);
        buffer_add(&part, 5, main_stream);
        read_unseen_for(part, 0.15);
    }
    whole.seed += 5;
    buffer_retire(whole);
}

static void corrupt_queue(void)
{
    job_open();
    for (int round = 0; round < 2; round++)
        work_on_each_part(buffer_new(card / 4 * PARTS));
    CHECK_EQ(free_bytes(), card);
    run_small_job();
}

static void events_were_read(void)
{
    CHECK(events_counter("fault_events") > 0);
}

/* The program's own paging shares our queue, and one kernel of it outruns any reader. */
static void flood_the_queue(void)
{
    const size_t bytes = 64 * GIB;
    CUdeviceptr own;
    CU(cuMemAllocManaged(&own, bytes, CU_MEM_ATTACH_GLOBAL));
    CHECK_EQ(gpu_read_sum(own, bytes / sizeof(uint64_t), host_word(), main_stream), 0);
    CU(cuMemFree(own));
}

static void overflowing_queue(void)
{
    job_needs_simulator("pages through 64 GiB");
    job_open();
    struct buffer whole = buffer_new(card / 4 * PARTS);
    read_unseen_for(buffer_part(whole, PARTS - 1, PARTS), 0.1);
    flood_the_queue();
    work_on_each_part(whole);
    struct overflow overflow = overflow_new(card / 8);
    AWAIT(is_resident(overflow.spilled), read_unseen(overflow.spilled));
    overflow_retire(overflow);
}

static void drops_are_shown(void)
{
    CHECK(events_counter("dropped_events") > 0);
    CHECK(events_counter("dropped_events") + events_counter("fault_events") >=
          simulator_total("faults"));
}

#define FAULTS(title, function, check, ...)                                                        \
    {                                                                                              \
        .name = "faults/" title, .run = function, .verify = check, .env = {__VA_ARGS__},           \
        .managed = true,                                                                           \
    }
#define ABI(series)                                                                                \
    FAULTS("driver-" #series, hidden_data_moves_in, faults_were_the_evidence,                      \
           "CUDASIM_UVM_DRIVER=" #series)
#define TOOLS(state)                                                                               \
    FAULTS("device-" #state, arguments_alone, passes_were_the_evidence, "CUDASIM_UVM_TOOLS=" #state)

const struct test_case fault_cases[] = {
    FAULTS("hot-part-shifts-with-no-eviction", hot_part_shifts, driver_never_evicted, NULL),
    FAULTS("hot-part-shifts-under-a-cap", hot_part_shifts, driver_never_evicted, CAPPED_CARD),
    FAULTS("are-the-evidence-for-a-move", hidden_data_moves_in, faults_were_the_evidence, NULL),
    FAULTS("find-partly-read-blocks", partly_read_blocks_move_in, driver_never_evicted, NULL),
    FAULTS("do-not-belie-scratch", scratch_is_believed, NULL, "CUDASIM_HBM=1G", "VRAMPOOL_HBM=8M"),
    FAULTS("follow-a-pool-ahead", pool_is_followed_ahead, driver_never_evicted, CAPPED_CARD),
    FAULTS("leave-a-loop-alone", hidden_loop_is_left_alone, NULL, NULL),
    FAULTS("obey-move-rate", hidden_data_keeps_to_the_rate, NULL, "VRAMPOOL_MOVE_RATE=4M"),
    FAULTS("report-their-limit-once", limit_is_reported_once, NULL, "CUDASIM_HBM=512M"),
    FAULTS("obey-probe-share", shift_for_four_seconds, stalls_kept_to_a_thousandth,
           "CUDASIM_HBM=512M", "VRAMPOOL_PROBE_SHARE=0.1%"),
    FAULTS("obey-promote-after", hidden_data_is_held_back, NULL, "VRAMPOOL_PROMOTE_AFTER=10000"),
    FAULTS("obey-demote-after", hidden_data_is_held_back, NULL, "VRAMPOOL_DEMOTE_AFTER=60"),
    /* The first and last series, and each one that changed a request's layout. */
    ABI(535),
    ABI(550),
    ABI(560),
    ABI(565),
    ABI(595),
    TOOLS(missing),
    TOOLS(denied),
    TOOLS(refusing),
    FAULTS("corrupt-queue-1", corrupt_queue, events_were_read, "CUDASIM_UVM_CORRUPT=1"),
    FAULTS("corrupt-queue-2", corrupt_queue, events_were_read, "CUDASIM_UVM_CORRUPT=2"),
    FAULTS("overflowing-queue", overflowing_queue, drops_are_shown, NULL),
    {0},
};
