/*
 * Graphs replayed after a chunk under one of their nodes has moved. A finding has one word for each
 * of transfer_sizes, under each of the three histories below.
 */
#include "transfer.h"

enum history {
    LAUNCHED_BEFORE,
    INSTANTIATED_AFTER,
    UPDATED_AFTER, /* from a second capture, as frameworks do */
    HISTORIES
};

/* The last chunk moves. */
static const struct move {
    const char *from, *to;
} moves[] = {{"d", "d"}, {"d", "h"}, {"h", "d"}, {"dd", "dh"}, {"dh", "dd"}};

enum {
    MAX_FORMS = 4,
    MARKER = 77
};

struct node_kind {
    size_t count;
    struct form forms[MAX_FORMS];
};

struct question {
    struct form form;
    struct move move;
    bool released; /* otherwise the old chunk stays mapped elsewhere, and must not change */
};

struct recording {
    struct transfer transfer;
    CUresult result;
    CUgraph graph;
    CUgraphExec replay;
};

static const struct node_kind *node_kind;

static size_t questions_per_half(void)
{
    return node_kind->count * TEST_COUNT(moves);
}

static struct question question_at(size_t index)
{
    size_t within = index % questions_per_half();
    return (struct question){node_kind->forms[within / TEST_COUNT(moves)],
                             moves[within % TEST_COUNT(moves)], index != within};
}

static void record(struct recording *recording, enum history history)
{
    recording->result = transfer_capture(&recording->transfer, &recording->graph);
    if (recording->result != CUDA_SUCCESS || history == INSTANTIATED_AFTER)
        return;
    recording->result = cuGraphInstantiate(&recording->replay, recording->graph, 0);
    if (recording->result == CUDA_SUCCESS)
        recording->result = cuGraphLaunch(recording->replay, probe_stream);
    CU(cuStreamSynchronize(probe_stream));
}

static CUresult update(const struct recording *recording)
{
    CUgraph again;
    CUgraphExecUpdateResultInfo information;
    CUresult result = transfer_capture(&recording->transfer, &again);
    if (result != CUDA_SUCCESS)
        return result;
    result = cuGraphExecUpdate(recording->replay, again, &information);
    CU(cuGraphDestroy(again));
    return result;
}

static void replay(struct recording *recording, enum history history, struct finding *finding)
{
    if (recording->result != CUDA_SUCCESS) {
        finding_add(finding, "early-error-%d", recording->result);
        return;
    }
    CUresult result = CUDA_SUCCESS;
    if (history == INSTANTIATED_AFTER)
        result = cuGraphInstantiate(&recording->replay, recording->graph, 0);
    if (history == UPDATED_AFTER)
        result = update(recording);
    if (result == CUDA_SUCCESS)
        transfer_try(&recording->transfer, recording->replay, finding);
    else
        finding_add(finding, "error-%d", result);
    if (result == CUDA_SUCCESS || history != INSTANTIATED_AFTER)
        CU(cuGraphExecDestroy(recording->replay));
    CU(cuGraphDestroy(recording->graph));
}

/* Returns the old chunk, marked, as a region of its own unless it was released. */
static struct region move_last_chunk(struct region *region, struct question question)
{
    size_t last = region->chunks - 1;
    CUdeviceptr address = region->base + last * CHUNK;
    struct region old = {.chunks = 1, .handles = {region->handles[last]}};
    region->handles[last] = chunk_create(CHUNK, question.move.to[last]);
    CU(cuMemUnmap(address, CHUNK));
    chunk_map(address, CHUNK, region->handles[last]);
    if (question.released) {
        CU(cuMemRelease(old.handles[0]));
        return old;
    }
    old.base = region_reserve(CHUNK);
    chunk_map(old.base, CHUNK, old.handles[0]);
    gpu_fill(old.base, CHUNK / 8, MARKER, probe_stream);
    return old;
}

static bool followed_the_move(const struct finding *finding)
{
    return transfer_was_right(finding) && !finding_has(finding, "old-chunk-written");
}

static void probe(size_t index, struct finding *findings)
{
    static const char *const labels[HISTORIES] = {"launched:", "instantiated:", "updated:"};
    struct question question = question_at(index);
    struct finding *finding = &findings[index];
    /* A node that still uses the old chunk would reach freed memory. */
    if (question.released && !followed_the_move(&findings[index - questions_per_half()])) {
        finding_add(finding, "untried");
        return;
    }
    struct region region = region_create(question.move.from);
    struct recording recordings[HISTORIES][TRANSFER_SIZES] = {0};
    for (enum history history = 0; history < HISTORIES; history++) {
        for (size_t size = 0; size < TRANSFER_SIZES; size++) {
            recordings[history][size].transfer =
                (struct transfer){question.form, transfer_pivot(&region),
                                  transfer_far_pivot(question.form.far), transfer_sizes[size]};
            record(&recordings[history][size], history);
        }
    }
    struct region old = move_last_chunk(&region, question);
    for (enum history history = 0; history < HISTORIES; history++) {
        finding_add(finding, "%s", labels[history]);
        for (size_t size = 0; size < TRANSFER_SIZES; size++)
            replay(&recordings[history][size], history, finding);
    }
    if (!question.released) {
        if (probe_sum(old.base, CHUNK) != gpu_sum_of_fill(CHUNK / 8, MARKER))
            finding_add(finding, "old-chunk-written");
        region_unmap_and_free(&old);
    }
    CU(cuStreamSynchronize(probe_stream));
    region_unmap_and_free(&region);
}

static void report(size_t index, const struct finding *findings)
{
    struct question question = question_at(index);
    const struct finding *found = &findings[index];
    const char *key =
        probe_key("%s, %s to %s, old chunk %s", form_name(question.form), question.move.from,
                  question.move.to, question.released ? "released" : "kept");
    test_answer(key, "%s", found->text);
    EXPECT_MSG(followed_the_move(found), "%s: %s", key, found->text);
}

static void survey_graphs(void)
{
    node_kind = test_current()->data;
    survey_run(&(struct survey){2 * questions_per_half(), NULL, probe, report});
}

static const struct node_kind kernel_nodes = {1, {{KERNEL_ADD, .async = true}}};
static const struct node_kind memset_nodes = {2,
                                              {{SET_8, .async = true}, {SET_2D_32, .async = true}}};
static const struct node_kind device_copy_nodes = {
    2, {{TYPED, true, FAR_DEVICE, false}, {TYPED, true, FAR_DEVICE, true}}};
static const struct node_kind pinned_copy_nodes = {
    2, {{TYPED, true, FAR_PINNED, false}, {TYPED, true, FAR_PINNED, true}}};

const struct test_case graph_cases[] = {
    {"graph/kernel-node", survey_graphs, .data = &kernel_nodes},
    {"graph/memset-node", survey_graphs, .data = &memset_nodes},
    {"graph/device-copy-node", survey_graphs, .data = &device_copy_nodes},
    {"graph/pinned-copy-node", survey_graphs, .data = &pinned_copy_nodes},
    {0},
};
