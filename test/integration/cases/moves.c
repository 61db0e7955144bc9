/* A remap is not atomic. No write may be lost to one, and none may wait for ever. */
#include "cases.h"
#include "graph.h"
#include "job.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    WRITERS = 3,
    ROUNDS = 3,
    QUEUE_DEPTH = 6
};

/* A thread that keeps adding 1 to its part of a buffer. */
struct writer {
    pthread_t thread;
    void (*add_one)(struct writer *writer);
    struct buffer part;
    CUdeviceptr pointer; /* where the device holds the part's address */
    CUgraphExec graph;   /* adds 1 */
    CUstream stream;
    atomic_bool stop;
};

/* Waiting is what runs simulated work, so without a pause a move would seldom find any queued. */
static void leave_work_queued(void)
{
    if (job_is_simulated())
        sleep_ms(3);
}

static void add_through_pointer(struct writer *writer)
{
    gpu_add_indirect(writer->pointer, words_of(writer->part), 1, writer->stream);
}

/* Work outlives its stream, so a drain that only visits live streams misses it. */
static void add_on_a_passing_stream(struct writer *writer)
{
    CUevent event;
    CUstream stream = new_stream();
    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    gpu_add_indirect(writer->pointer, words_of(writer->part), 1, stream);
    CU(cuEventRecord(event, stream));
    CU(cuStreamDestroy(stream));
    leave_work_queued();
    CU(cuEventSynchronize(event));
    CU(cuEventDestroy(event));
}

static void add_by_kernel(struct writer *writer)
{
    gpu_add(writer->part.at, words_of(writer->part), 1, writer->stream);
}

static void add_by_graph(struct writer *writer)
{
    CU(cuGraphLaunch(writer->graph, writer->stream));
}

/* The first half takes a round trip through the second, which is then made again. */
static void add_between_copies(struct writer *writer)
{
    struct buffer low = buffer_part(writer->part, 0, 2), high = buffer_part(writer->part, 1, 2);
    CU(cuMemcpyDtoDAsync(high.at, low.at, low.bytes, writer->stream));
    CU(cuMemsetD8Async(low.at, 0, low.bytes, writer->stream));
    gpu_add(high.at, words_of(high), 1, writer->stream);
    CU(cuMemcpyDtoDAsync(low.at, high.at, low.bytes, writer->stream));
    gpu_add(high.at, words_of(high), words_of(low), writer->stream);
}

static void *keep_writing(void *argument)
{
    struct writer *writer = argument;
    CU(cuCtxSetCurrent(gpu.context));
    do {
        for (int i = 0; i < QUEUE_DEPTH; i++)
            writer->add_one(writer);
        writer->part.seed += QUEUE_DEPTH;
        leave_work_queued();
        CU(cuStreamSynchronize(writer->stream));
    } while (!writer->stop);
    return NULL;
}

struct plan {
    void (*ways[WRITERS])(struct writer *writer);
};

static void writers_start(struct writer *writers, struct buffer target)
{
    const struct plan *plan = test_current()->data;
    for (size_t i = 0; i < WRITERS; i++) {
        struct writer *writer = &writers[i];
        *writer = (struct writer){
            .add_one = plan->ways[i],
            .part = buffer_part(target, i, WRITERS),
            .pointer = host_word(),
            .stream = new_stream(),
        };
        *(CUdeviceptr *)writer->pointer = writer->part.at;
        if (writer->add_one == add_by_graph) {
            capture_begin(writer->stream);
            add_by_kernel(writer);
            writer->graph = capture_end(writer->stream);
        }
    }
    for (size_t i = 0; i < WRITERS; i++)
        CHECK(pthread_create(&writers[i].thread, NULL, keep_writing, &writers[i]) == 0);
}

static void writers_finish(struct writer *writers)
{
    for (size_t i = 0; i < WRITERS; i++)
        writers[i].stop = true;
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(writers[i].thread, NULL);
        buffer_check(writers[i].part);
        if (writers[i].graph)
            CU(cuGraphExecDestroy(writers[i].graph));
    }
}

static size_t target_bytes(void)
{
    return card / 32 * WRITERS;
}

/* The target looks cold, so it is the first to be pushed out. */
static void hidden_pointers(void)
{
    struct writer writers[WRITERS];
    job_open();
    struct buffer target = buffer_new(target_bytes());
    writers_start(writers, target);
    for (int round = 0; round < ROUNDS; round++)
        let_return(target, push_out(target));
    writers_finish(writers);
}

static void hot_writers(void)
{
    struct writer writers[WRITERS];
    job_open();
    for (int round = 0; round < ROUNDS; round++) {
        struct overflow overflow = overflow_new(target_bytes());
        writers_start(writers, overflow.spilled);
        AWAIT(is_resident(overflow.spilled), sleep_ms(5));
        writers_finish(writers);
        CU(cuMemFree(overflow.spilled.at));
        buffer_retire(overflow.ballast);
    }
}

static void *copy_behind_the_wait(void *argument)
{
    uint64_t word;
    const struct buffer *buffer = argument;
    CU(cuCtxSetCurrent(gpu.context));
    CU(cuMemcpyDtoH(&word, buffer->at, sizeof word));
    CHECK_EQ(word, buffer->seed);
    return NULL;
}

/* By about as long as the gate's first deadline. */
static bool sweep_is_held_up(struct buffer buffer)
{
    double started = test_wall_seconds();
    buffer_sweep(buffer);
    return test_wall_seconds() - started > 0.3;
}

/*
 * A stream waits for a word that is only written later, as a collective waits for its peer. A
 * drain cannot finish, and a gate that stayed closed would hold back the write. With data set,
 * a thread is also stuck inside the gate, in a blocking copy behind that stream.
 */
static void waiting_kernel(void)
{
    job_needs_simulator("stalls a stream on purpose");
    job_open();
    struct overflow overflow = overflow_new(card / 4);
    CUdeviceptr flag = host_word();
    CUstream stalled;
    pthread_t copier;
    bool copies = test_current()->data;
    CU(cuStreamCreate(&stalled, CU_STREAM_DEFAULT));
    CU(cuStreamWaitValue32(stalled, flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    buffer_add(&overflow.ballast, 3, stalled);
    if (copies)
        CHECK(pthread_create(&copier, NULL, copy_behind_the_wait, &overflow.ballast) == 0);

    AWAIT(sweep_is_held_up(overflow.spilled), sleep_ms(5));
    heat_at_length(overflow.spilled);
    CHECK_EQ(in_hbm(overflow.spilled), 0);
    struct buffer late = buffer_new(card / 8);
    CU(cuStreamWriteValue32(main_stream, flag, 1, 0));
    CU(cuStreamSynchronize(stalled));
    if (copies)
        pthread_join(copier, NULL);
    pull_in(overflow.spilled);
    buffer_retire(late);
    overflow_retire(overflow);
}

static void gate_timed_out(void)
{
    CHECK(events_counter("gate_timeouts") >= 1);
}

static unsigned exit_delay_ms;

static void exit_with_a_move_due(void)
{
    job_open();
    struct overflow overflow = overflow_new(card / 4 * 3);
    for (int i = 0; i < 12; i++)
        buffer_add(&overflow.spilled, 1, main_stream);
    finish_work();
    sleep_ms(exit_delay_ms);
}

static void exit_during_moves(void)
{
    size_t children = job_is_simulated() ? 5 : 2;
    for (size_t i = 0; i < children; i++, exit_delay_ms += 12)
        child_finish(child_start(exit_with_a_move_due));
    CHECK_EQ(events_count(EVENT_SUMMARY), children);
    CHECK_EQ(count_messages(""), children);
}

static const struct plan hidden = {
    .ways = {add_through_pointer, add_through_pointer, add_on_a_passing_stream}};
static const struct plan visible = {.ways = {add_by_kernel, add_by_graph, add_between_copies}};

const struct test_case move_cases[] = {
    {.name = "moves/hidden-pointers", .run = hidden_pointers, {LATE_WORK}, .data = &hidden},
    {.name = "moves/hidden-pointers-old-driver",
     .run = hidden_pointers,
     {OLD_DRIVER, LATE_WORK},
     .data = &hidden},
    {.name = "moves/under-running-kernels-graphs-and-copies",
     .run = hot_writers,
     {LATE_WORK},
     .data = &visible},
    {.name = "moves/kernel-waits-for-later-work", .run = waiting_kernel, .verify = gate_timed_out},
    {.name = "moves/thread-blocked-in-the-gate",
     .run = waiting_kernel,
     .verify = gate_timed_out,
     .data = "with a copy"},
    {.name = "moves/exit-in-flight", .run = exit_during_moves},
    {0},
};
