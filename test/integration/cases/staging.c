/* A loop that rereads more than the card holds has its data brought in before use, and gets the
 * same bytes whatever it then does. */
#include "cases.h"
#include "graph.h"
#include "holdings.h"
#include "layers.h"
#include "operator.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MANY_LAPS = 20
};

static void verify_unstaged(void)
{
    CHECK_EQ(events_counter("staged_in_bytes"), 0);
}

/* Writes to what has just been used, to what is on its way, and to what is far from either. */
static void lap_with_hidden_writes(void)
{
    static const size_t offsets[] = {LAYERS - 1, 1, LAYERS / 2};
    for (size_t i = 0; i < LAYERS; i++) {
        size_t target = (i + offsets[i % TEST_COUNT(offsets)]) % LAYERS;
        read_layer(i, REREADS);
        gpu_add_indirect(layer_table + target * sizeof layer_table, words_of(layers[target]), 1,
                         own.stream);
        layers[target].seed++;
    }
    reader_check();
}

static void hidden_pointers(void)
{
    learn(lap);
    run_laps(lap_with_hidden_writes);
    model_retire();
}

static void write_unseen(void)
{
    for (size_t i = 0; i < LAYERS; i++) {
        gpu_add_indirect(layer_table + i * sizeof layer_table, words_of(layers[i]), 1, own.stream);
        layers[i].seed++;
    }
    reader_check();
}

/* A write to a staged copy faults. */
static void probed_and_then_staged(void)
{
    job_needs_simulator("knows what a fault costs");
    model_new();
    for (int i = 0; i < MANY_LAPS; i++) {
        write_unseen();
        sleep_ms(10);
    }
    until("\"staged\"", lap);
    for (int i = 0; i < MANY_LAPS; i++)
        lap_with_hidden_writes();
    model_retire();
}

/* One costs about half as much. */
static void verify_one_stall_a_probe(void)
{
    uint64_t probes = events_counter("probes"), stalled = events_counter("probe_stall_ns");
    CHECK_MSG(stalled < probes * 60000, "%g probes stalled for %g ns", (double)probes,
              (double)stalled);
}

static void lap_and_back(void)
{
    read_layers(LAYERS, REREADS);
    for (size_t i = LAYERS; i--;)
        read_layer(i, REREADS);
    reader_check();
}

static void lap_over_a_third(void)
{
    read_layers(LAYERS / 3, REREADS);
    reader_check();
}

static void loop_changes(void)
{
    learn(lap);
    run_laps(lap_and_back);
    until("\"staging-", lap_over_a_third);
    AWAIT(is_resident(layers[0]) && is_resident(layers[LAYERS / 3 - 1]), lap_over_a_third());
    model_retire();
}

/* Every third layer is reread. All but the first of those also have a pointer into their middle, as
 * when an allocator has cut their block in two. */
static void lap_with_cut_blocks(void)
{
    for (size_t i = 0; i < LAYERS; i++)
        read_layer(i, i % 3 ? 1 : REREADS);
    for (size_t i = 3; i < LAYERS; i += 3) {
        size_t half = words_of(layers[i]) / 2;
        gpu_sum(layers[i].at + half * sizeof(uint64_t), 1, 1, own.total, own.stream);
        own.wanted += gpu_sum_of_fill(1, layers[i].seed + half);
    }
    reader_check();
}

static bool every_third_is_resident(void)
{
    for (size_t i = 0; i < LAYERS; i += 3) {
        if (!is_resident(layers[i]))
            return false;
    }
    return true;
}

static void pointer_inside_an_operand(void)
{
    model_new();
    AWAIT(every_third_is_resident(), {
        lap_with_cut_blocks();
        sleep_ms(10);
    });
    model_retire();
}

/* The sweep's launches are just like those that follow each rereading, and are not worth staging
 * for.
 */
static void lap_and_sweep(void)
{
    for (size_t i = 0; i < (size_t)2 * LAYERS; i++) {
        if (i < LAYERS)
            read_layer(i, REREADS);
        buffer_add(&layers[i % LAYERS], 1, own.stream);
    }
    reader_check();
}

static void look_alikes(void)
{
    learn(lap_and_sweep);
    for (int i = 0; i < MANY_LAPS; i++)
        lap_and_sweep();
    model_retire();
}

/* The overflow is half a card, and twice that would be a whole one. */
static void verify_staged_once_a_lap(void)
{
    verify_staged();
    CHECK(events_counter("staged_in_bytes") <
          (size_t)MANY_LAPS * (job_is_simulated() ? 64 : 256) * MIB);
}

static void lap_at_random(void)
{
    static unsigned seed = 1;
    for (size_t i = 0; i < LAYERS; i++)
        read_layer((size_t)rand_r(&seed) % LAYERS, REREADS);
    reader_check();
}

static void wrong_guess(void)
{
    learn(lap);
    run_laps(lap_at_random);
    run_laps(lap_at_random);
    model_retire();
}

static unsigned listed_passes = REREADS;

/* The numbers in a table of tensors do not tell one launch from another. */
static void lap_by_table(void)
{
    CUfunction kernel;
    CU(cuModuleGetFunction(&kernel, gpu.module, "foreach"));
    for (size_t i = 0; i < LAYERS; i++) {
        struct gpu_operation operation = {.out = own.total, .count = 1};
        operation.operands[0] = (struct gpu_operand){layers[i].at, .words = words_of(layers[i]),
                                                     .passes = listed_passes};
        CU(gpu_launch(kernel, words_of(layers[i]), (void *[]){&operation}, own.stream));
        expect_read(i);
    }
    reader_check();
}

/* The first half of the layers are an optimizer's state, and the rest activations. Hidden writes go
 * to the state while it is on its way. */
static void training_step(void)
{
    enum {
        HALF = LAYERS / 2,
        PARTS = 2
    };
    for (size_t i = 0; i < LAYERS; i++) {
        read_layer(HALF + (i < HALF ? i : LAYERS - 1 - i), 4 * REREADS);
        gpu_add_indirect(layer_table + i / 2 * sizeof layer_table, 1, i % 2 ? -1 : 1, own.stream);
    }
    CUfunction kernel;
    CU(cuModuleGetFunction(&kernel, gpu.module, "foreach"));
    struct gpu_operation operation = {.out = own.total, .count = (size_t)HALF * PARTS};
    for (size_t i = 0; i < operation.count; i++) {
        struct buffer part = buffer_part(layers[i / PARTS], i % PARTS, PARTS);
        operation.operands[i] =
            (struct gpu_operand){part.at, .words = words_of(part), .value = 1, .effect = GPU_ADD};
    }
    CU(gpu_launch(kernel, words_of(layers[0]), (void *[]){&operation}, own.stream));
    for (size_t i = 0; i < HALF; i++)
        layers[i].seed++;
    reader_check();
}

static void optimizer_state(void)
{
    learn(training_step);
    run_laps(training_step);
    model_retire();
}

/* Each step brings in some of the state, and then as much of the activations. */
static void verify_exchanged(void)
{
    CHECK(events_counter("staged_in_bytes") >= (LAPS - 1) * 8 * MIB);
}

static void stops_when_it_does_not_pay(void)
{
    learn(lap_by_table);
    run_laps(lap_by_table);
    run_laps(lap_by_table);
    CHECK(!moves_for("\"staging-"));
    listed_passes = 1;
    until("\"staging-failed\"", lap_by_table);
    model_retire();
}

static void decode(void)
{
    read_layers(LAYERS, 1);
    reader_check();
}

/* Prompts of two sizes, and a changing number of tokens after each. */
static void serve(void)
{
    static unsigned requests;
    read_layers(LAYERS, REREADS << requests % 2);
    for (unsigned token = 0; token < requests % 3; token++)
        read_layers(LAYERS, 1);
    requests++;
    reader_check();
}

static void prefill_and_decode_take_turns(void)
{
    learn(serve);
    run_laps(serve);
    run_laps(serve);
    model_retire();
}

static void lap_of_graphs(void)
{
    static CUgraphExec graphs[LAYERS];
    for (size_t i = 0; i < LAYERS; i++) {
        if (!graphs[i]) {
            capture_begin(own.stream);
            gpu_sum(layers[i].at, words_of(layers[i]), REREADS, own.total, own.stream);
            graphs[i] = capture_end(own.stream);
        }
        CU(cuGraphLaunch(graphs[i], own.stream));
        expect_read(i);
    }
    reader_check();
}

static void graph_replays(void)
{
    learn(lap_of_graphs);
    run_laps(lap_of_graphs);
    model_retire();
}

static void capture_is_left_alone(void)
{
    learn(lap);
    lap();
    capture_begin(own.stream);
    read_layers(LAYERS, REREADS);
    CU(cuGraphLaunch(capture_end(own.stream), own.stream));
    run_laps(lap);
    model_retire();
}

static void layers_come_and_go(void)
{
    learn(lap);
    for (size_t i = 0; i < LAYERS; i += LAYERS / LAPS) {
        read_layers(LAYERS, REREADS);
        buffer_retire(layers[i]);
        layer_new(i);
    }
    lap();
    model_retire();
}

static void *read_alongside(void *unused)
{
    CU(cuCtxSetCurrent(gpu.context));
    reader_start(new_stream());
    run_laps(lap);
    return unused;
}

static void two_threads(void)
{
    learn(lap);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, read_alongside, NULL) == 0);
    run_laps(lap);
    pthread_join(other, NULL);
    model_retire();
}

static void keeps_to_the_cap(void)
{
    learn(lap);
    for (size_t turn = 0; turn < (size_t)LAPS * LAYERS; turn++) {
        read_layer(turn % LAYERS, REREADS);
        size_t held = 0;
        for (size_t i = 0; i < LAYERS; i++)
            held += native_in_hbm(layers[i].at, layers[i].bytes);
        CHECK(held <= card);
    }
    model_retire();
}

static void fixed_memory_stays(void)
{
    learn(lap);
    struct buffer fixed = layers[LAYERS / 2];
    CU(cuPointerSetAttribute(&(int){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, fixed.at));
    for (size_t turn = 0; turn < (size_t)LAPS * LAYERS; turn++) {
        read_layer(turn % LAYERS, REREADS);
        CHECK_EQ(native_in_hbm(fixed.at, fixed.bytes), fixed.bytes);
    }
    model_retire();
}

/* Several times as long as learning takes. */
static void at_length(void (*step)(void))
{
    model_new();
    for (int i = 0; i < 3 * LAPS; i++) {
        step();
        sleep_ms(30);
    }
    model_retire();
}

static void decode_at_length(void)
{
    at_length(decode);
}

static void prefill_at_length(void)
{
    at_length(lap);
}

static size_t handles(void)
{
    return holdings_now().driver.memories;
}

/* What is pinned and not needed goes again. */
static void pins_ahead_of_a_load(void)
{
    job_needs_simulator("counts the driver's handles");
    job_open();
    size_t before = handles();
    struct buffer resident = buffer_new(card);
    idle_at_length();
    CHECK_EQ(handles(), before + card / GRANULE);
    struct buffer first = buffer_new(2 * GRANULE), second = buffer_new(2 * GRANULE);
    AWAIT(handles() == before + card / GRANULE + 6, sleep_ms(1));
    AWAIT(handles() == before + card / GRANULE + 4, sleep_ms(10));
    buffer_retire(first);
    buffer_retire(second);
    buffer_retire(resident);
}

/* The last of them is half on the card, and another would not be. */
static void pins_from_the_first_spill(void)
{
    job_needs_simulator("counts the driver's handles");
    job_open();
    enum {
        LOADED = 8
    };
    size_t before = handles();
    struct buffer tensors[LOADED] = {buffer_new(card - 13 * GRANULE)};
    for (size_t i = 1; i < LOADED; i++)
        tensors[i] = buffer_new(2 * GRANULE);
    AWAIT(handles() == before + card / GRANULE + 3, sleep_ms(1));
    for (size_t i = 0; i < LOADED; i++)
        buffer_retire(tensors[i]);
}

static void host_is_drained_to_a_peer(void)
{
    operator_create("--tiers=peer:1=0,host=1G");
    learn(lap_with_hidden_writes);
    operator_expect("resize --tiers=peer:1", 0, "");
    run_laps(lap_with_hidden_writes);
    operator_expect("drain host", 0, "host: empty");
    run_laps(lap_with_hidden_writes);
    CHECK(operator_sees_held("peer:1") >= card / 2);
    model_retire();
}

/* The peer has room for what is spilled, but not for a whole batch besides. */
static void batch_reuses_the_room_that_it_leaves(void)
{
    operator_create("--tiers=peer:1=40M,host=1G");
    learn(lap);
    for (int i = 0; i < MANY_LAPS; i++)
        lap();
    AWAIT(operator_sees_held("host") <= 3 * GRANULE, lap());
    model_retire();
}

const struct test_case staging_cases[] = {
    {"staging/from-a-peer",
     hidden_pointers,
     {"CUDASIM_GPUS=2", "CUDASIM_TOPOLOGY=pcie", "VRAMPOOL_TIERS=peer:1,host=1G"},
     .verify = verify_staged},
    {.name = "staging/host-is-drained-to-a-peer",
     .run = host_is_drained_to_a_peer,
     {"CUDASIM_GPUS=2", MAPPED_ONLY}},
    {.name = "staging/batch-reuses-the-room-that-it-leaves",
     .run = batch_reuses_the_room_that_it_leaves,
     {"CUDASIM_GPUS=2", "CUDASIM_TOPOLOGY=pcie", MAPPED_ONLY}},
    {"staging/hidden-pointers", hidden_pointers, .verify = verify_staged},
    {"staging/hidden-pointers-and-late-work",
     hidden_pointers,
     {LATE_WORK},
     .verify = verify_staged},
    /* On the simulator, that is the overflow and four chunks. */
    {"staging/within-a-tight-budget",
     hidden_pointers,
     {MAPPED_ONLY, "CUDASIM_HBM=64M", "VRAMPOOL_TIERS=host=44M"},
     .verify = verify_staged},
    {.name = "staging/loop-changes", .run = loop_changes},
    {.name = "staging/pointer-inside-an-operand", .run = pointer_inside_an_operand},
    {"staging/look-alikes", look_alikes, .verify = verify_staged_once_a_lap},
    {"staging/optimizer-state", optimizer_state, .managed = true, .verify = verify_exchanged},
    {"staging/its-faults-are-not-the-probes", probed_and_then_staged, .managed = true,
     .verify = verify_one_stall_a_probe},
    {.name = "staging/wrong-guess", .run = wrong_guess},
    {"staging/stops-when-it-does-not-pay", stops_when_it_does_not_pay, .alone = true},
    {"staging/prefill-and-decode-take-turns", prefill_and_decode_take_turns,
     .verify = verify_staged},
    {"staging/graph-replays", graph_replays, .verify = verify_staged},
    {"staging/capture-is-left-alone", capture_is_left_alone, .verify = verify_staged},
    {.name = "staging/layers-come-and-go", .run = layers_come_and_go},
    {.name = "staging/two-threads", .run = two_threads},
    {"staging/keeps-to-the-cap", keeps_to_the_cap, {CAPPED_CARD}, .verify = verify_staged},
    {.name = "staging/fixed-memory-stays", .run = fixed_memory_stays, {MAPPED_ONLY}},
    /* Other processes on a real card would be counted in these kernels' times. */
    {"staging/not-for-decode", decode_at_length, .alone = true, .verify = verify_unstaged},
    {"staging/not-past-the-move-rate",
     prefill_at_length,
     {"VRAMPOOL_MOVE_RATE=1G"},
     .verify = verify_unstaged},
    {.name = "staging/pins-ahead-of-a-load",
     .run = pins_ahead_of_a_load,
     {MAPPED_ONLY, CAPPED_CARD}},
    {.name = "staging/pins-from-the-first-spill",
     .run = pins_from_the_first_spill,
     {MAPPED_ONLY, CAPPED_CARD}},
    {0},
};
