/*
 * Every copy and memset form on each layout, called directly and captured into a graph. A finding
 * has one word for each of transfer_sizes. Only those that differ from cuMemAlloc memory's are
 * recorded.
 */
#include "transfer.h"

#include <string.h>

enum {
    MAX_LAYOUTS = 5,
    MAX_QUESTIONS = FAR_ENDS * APIS * 2 * 3
};

struct plan {
    const char *layouts[MAX_LAYOUTS]; /* the first is "native" */
    bool host_chunks;
    bool records_native;
};

static struct question {
    struct form form;
    bool captured;
} questions[MAX_QUESTIONS];

static const struct plan *plan;
static size_t question_count, layout_count;
static CUdeviceptr subjects[MAX_LAYOUTS], twins[MAX_LAYOUTS];

static void ask(struct form form)
{
    if (!form_exists(form))
        return;
    questions[question_count++] = (struct question){form, false};
    if (form.async)
        questions[question_count++] = (struct question){form, true};
}

static void list_questions(void)
{
    for (enum far_end far = 0; far < FAR_ENDS; far++)
        for (enum api api = 0; api < APIS; api++)
            for (int variant = 0; variant < 4; variant++)
                ask((struct form){api, .async = variant < 2, .far = far, .outward = variant % 2});
}

static CUdeviceptr new_pivot(const char *layout)
{
    struct region region = region_create(layout);
    return transfer_pivot(&region);
}

static void create_regions(void)
{
    for (size_t i = 0; i < layout_count; i++) {
        subjects[i] = new_pivot(plan->layouts[i]);
        twins[i] = new_pivot(plan->layouts[i]);
    }
}

static void try_captured(const struct transfer *transfer, struct finding *finding)
{
    CUgraph graph;
    CUgraphExec replay;
    CUresult result = transfer_capture(transfer, &graph);
    if (result != CUDA_SUCCESS) {
        finding_add(finding, "capture-error-%d", result);
        return;
    }
    result = cuGraphInstantiate(&replay, graph, 0);
    if (result == CUDA_SUCCESS) {
        transfer_try(transfer, replay, finding);
        CU(cuGraphExecDestroy(replay));
    } else {
        finding_add(finding, "instantiate-error-%d", result);
    }
    CU(cuGraphDestroy(graph));
}

/* Driver 580 crashes on these. batch_from_pageable() asks once. */
static bool is_skipped(struct form form, size_t layout)
{
    return plan->host_chunks && layout > 0 && form.far == FAR_PAGEABLE &&
           (form.api == BATCH || form.api == BATCH_3D);
}

static void probe(size_t index, struct finding *findings)
{
    size_t layout = index % layout_count;
    struct question question = questions[index / layout_count];
    if (is_skipped(question.form, layout))
        return;
    enum far_end far = question.form.far;
    struct transfer transfer = {question.form, subjects[layout],
                                far == FAR_TWIN ? twins[layout] : transfer_far_pivot(far), 0};
    for (size_t size = 0; size < TRANSFER_SIZES; size++) {
        transfer.bytes = transfer_sizes[size];
        if (question.captured)
            try_captured(&transfer, &findings[index]);
        else
            transfer_try(&transfer, NULL, &findings[index]);
    }
}

static void report(size_t index, const struct finding *findings)
{
    size_t layout = index % layout_count;
    struct question question = questions[index / layout_count];
    if (is_skipped(question.form, layout))
        return;
    const struct finding *found = &findings[index];
    const struct finding *native = &findings[index - layout];
    const char *key = probe_key("%s: %s%s", plan->layouts[layout], form_name(question.form),
                                question.captured ? ", captured" : "");
    bool as_native = strcmp(found->text, native->text) == 0;
    if (layout == 0 ? plan->records_native : !as_native)
        test_answer(key, "%s", found->text);
    bool uncapturable = question.captured && question.form.api >= BATCH &&
                        finding_has(native, "capture-error") && as_native;
    EXPECT_MSG(transfer_was_right(found) || uncapturable, "%s: %s", key, found->text);
}

static void survey_copies(void)
{
    plan = test_current()->data;
    while (layout_count < MAX_LAYOUTS && plan->layouts[layout_count])
        layout_count++;
    list_questions();
    survey_run(&(struct survey){question_count * layout_count, create_regions, probe, report});
    test_figure("forms", (double)question_count);
}

static void probe_batch(size_t index, struct finding *findings)
{
    struct transfer transfer = {{BATCH, .async = true, .far = FAR_PAGEABLE},
                                new_pivot("h"),
                                transfer_far_pivot(FAR_PAGEABLE),
                                transfer_sizes[0]};
    transfer_try(&transfer, NULL, &findings[index]);
}

/* The library avoids this call, so any outcome will do but wrong bytes with no error. */
static void report_batch(size_t index, const struct finding *findings)
{
    test_answer("h: MemcpyBatchAsync from pageable", "%s", findings[index].text);
    EXPECT(!finding_has(&findings[index], "wrong") && !finding_has(&findings[index], "misordered"));
}

static void batch_from_pageable(void)
{
    survey_run(&(struct survey){1, NULL, probe_batch, report_batch});
}

static const struct plan on_device = {{"native", "d", "dd"}, .records_native = true};
static const struct plan on_host = {{"native", "h", "dh", "hd", "hh"}, .host_chunks = true};
static const struct plan on_no_node = {{"native", "H", "dH"}, .host_chunks = true};
static const struct plan on_shareable = {{"native", "S", "DS"}, .host_chunks = true};
static const struct plan on_registered = {.layouts = {"native", "registered"}};

const struct test_case copy_cases[] = {
    {"copy/host-chunks", survey_copies, .data = &on_host},
    {"copy/host-chunks-on-no-node", survey_copies, .data = &on_no_node},
    {"copy/shareable-chunks", survey_copies, .data = &on_shareable},
    {"copy/registered", survey_copies, .data = &on_registered},
    {"copy/device-chunks", survey_copies, .data = &on_device},
    {"copy/batch-from-pageable", .run = batch_from_pageable},
    {0},
};
