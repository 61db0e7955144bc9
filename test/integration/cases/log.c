/* Every case's log is audited. These check what an audit cannot know. */
#include "cases.h"
#include "job.h"
#include "json.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void check_against_the_driver(struct buffer buffer)
{
    AWAIT(in_hbm(buffer) == native_in_hbm(buffer.at, buffer.bytes), sleep_ms(5));
    CHECK_EQ(events_latest(buffer.at).bytes, buffer.bytes);
}

static void tells_the_truth(void)
{
    job_open();
    struct buffer small = buffer_new(1000), first = buffer_new(card / 2 + 8);
    struct buffer split = buffer_new(card);
    struct event start = events_read().all[0];
    CHECK(start.kind == EVENT_START && start.pid == getpid());
    CHECK(json_has_text(json_find(start.line, "settings"), "engine",
                        job_is_managed() ? "managed" : "mapped"));
    CHECK_EQ(json_integer(json_find(start.line, "tiers"), "hbm"), card);
    CHECK_EQ(json_integer(json_find(start.line, "tiers"), "host"), GIB);

    struct event event = events_latest(split.at);
    CHECK(event.hbm > 0 && event.spilled > 0);
    CHECK_EQ(json_integer(json_find(event.line, "placement"), "host"), event.spilled);
    check_against_the_driver(small);
    check_against_the_driver(first);
    check_against_the_driver(split);
    AWAIT(in_hbm(first) <= GRANULE, buffer_sweep(split));
    check_against_the_driver(first);
    check_against_the_driver(split);
    buffer_retire(first);
    CHECK(is_freed(first.at));
}

static void summary_closes_it(void)
{
    struct events log = events_read();
    CHECK(log.count > 0 && log.all[log.count - 1].kind == EVENT_SUMMARY);
    for (size_t i = 1; i < log.count; i++)
        CHECK(log.all[i].t >= log.all[i - 1].t);
    CHECK_EQ(events_counter("allocations"), 3);
    CHECK(events_counter("moves") > 0);
    CHECK_EQ(events_counter("gate_closings") > 0, !job_is_managed());
    CHECK(events_counter("moved_in_bytes") > 0 && events_counter("moved_out_bytes") > 0);
    CHECK(events_counter("peak_spilled_bytes") >= 32 * MIB);
}

enum {
    SHARERS = 3,
    BUFFERS = 150
};

static void write_many_lines(void)
{
    job_open();
    for (int i = 0; i < BUFFERS; i++)
        CU(cuMemFree(allocate(GRANULE)));
}

static void shared_by_processes(void)
{
    pid_t children[SHARERS];
    for (size_t i = 0; i < SHARERS; i++)
        children[i] = child_start(write_many_lines);
    for (size_t i = 0; i < SHARERS; i++)
        child_finish(children[i]);
    CHECK_EQ(events_count(EVENT_SUMMARY), SHARERS);
    CHECK_EQ(events_count(EVENT_ALLOC), SHARERS * BUFFERS);
    CHECK_EQ(events_count(EVENT_FREE), SHARERS * BUFFERS);
}

static void one_file_for_each_process(void)
{
    restart_with("VRAMPOOL_LOG", test_scratch_path("%e-%p.log"));
    pid_t child = child_start(write_many_lines);
    child_finish(child);
    char *text = test_read_file(test_scratch_path(text_of("integration-%d.log", child)));
    CHECK(text && json_skip(text));
    CHECK_EQ(json_integer(text, "pid"), child);
    CHECK(access(test_scratch_path(text_of("integration-%d.log", getpid())), F_OK) != 0);
    free(text);
}

static void spill_and_be_killed(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    pull_in(overflow.spilled);
    CU(cuMemFree(allocate(card / 8 + 8)));
    raise(SIGKILL);
}

static void readable_after_a_kill(void)
{
    int status;
    pid_t child = child_start(spill_and_be_killed);
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
    CHECK(events_count(EVENT_MOVE) > 0);
    CHECK_EQ(events_count(EVENT_ALLOC), 3);
    CHECK_EQ(events_count(EVENT_FREE), 1);
    CHECK_EQ(events_count(EVENT_SUMMARY), 0);
    job_open();
    buffer_retire(buffer_new(card + card / 4)); /* the next job appends to it */
}

const struct test_case log_cases[] = {
    {.name = "log/tells-the-truth",
     .run = tells_the_truth,
     {"VRAMPOOL_TIERS=host=1G"},
     .verify = summary_closes_it},
    {.name = "log/shared-by-processes", .run = shared_by_processes},
    {.name = "log/one-file-for-each-process", .run = one_file_for_each_process},
    {.name = "log/readable-after-a-kill", .run = readable_after_a_kill},
    {0},
};
