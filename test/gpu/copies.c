/*
 * Every copy and memset form on each layout, called directly and captured into a graph. A finding
 * has one word for each of transfer_sizes. Only those that differ from cuMemAlloc memory's are
 * kept.
 */
#include "transfer.h"

#include <string.h>

enum {
    MAX_LAYOUTS = 5,
    MAX_QUESTIONS = FAR_ENDS * APIS * 2 * 3
};

struct plan {
    const char *layouts[MAX_LAYOUTS]; /* the first is "native" */
    bool documented; /* all device memory: asserted, and native's findings are kept too */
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

/* Far ends come in order of risk: a driver might serve the last ones with the CPU's memcpy. */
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

static void probe(size_t index, struct finding *findings)
{
    size_t layout = index % layout_count;
    struct question question = questions[index / layout_count];
    for (size_t earlier = index - layout; earlier < index; earlier++) {
        if (finding_has(&findings[earlier], "crashed")) {
            finding_add(&findings[index], "untried");
            return;
        }
    }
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
    const struct finding *found = &findings[index];
    const struct finding *native = &findings[index - layout];
    const char *key = probe_key("%s: %s%s", plan->layouts[layout], form_name(question.form),
                                question.captured ? ", captured" : "");
    if (layout == 0 && (plan->documented || finding_has(found, "stopped")))
        test_answer(key, "%s", found->text);
    else if (strcmp(found->text, native->text) != 0)
        test_answer(key, "%s (native: %s)", found->text, native->text);

    if (layout == 0 || plan->documented)
        EXPECT_MSG(transfer_was_safe(found), "%s: %s", key, found->text);
    if (layout == 0 && !question.captured)
        EXPECT_MSG(!finding_has(found, "error"), "%s: %s", key, found->text);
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

#define COPY_CASE(name, is_documented, ...)                                                        \
    {                                                                                              \
        name, survey_copies, .timeout_s = 180, .data = &(const struct plan)                        \
        {                                                                                          \
            {"native", __VA_ARGS__}, is_documented                                                 \
        }                                                                                          \
    }

const struct test_case copy_cases[] = {
    COPY_CASE("copy/host-chunks", false, "h", "dh", "hd", "hh"),
    COPY_CASE("copy/host-chunks-with-cpu-access", false, "c", "dc", "cd", "cc"),
    COPY_CASE("copy/host-chunks-on-no-node", false, "H", "dH", "Hd"),
    COPY_CASE("copy/registered", false, "registered"),
    COPY_CASE("copy/device-chunks", true, "d", "dd"),
    {0},
};
