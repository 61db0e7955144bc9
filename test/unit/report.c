/* How the report reads logs, and renders them. */
#include "fuzz.h"
#include "render.h"
#include "report_support.h"
#include "scan.h"
#include "support.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

TestSuite(report, .init = scratch_enter, .fini = scratch_leave);

#define RELEASED LOGS_DIRECTORY "/version-0.1.0.jsonl"
#define SAMPLED LOGS_DIRECTORY "/sampled.jsonl"

Test(report, opens_the_released_format)
{
    cr_assert(read_log(file_read(RELEASED)));
    cr_expect_str_empty(stderr_take());
    const struct process *process = job.processes[0];
    cr_expect(process->ended && process->capacity == 128 * MIB);
    cr_expect_eq(process->allocations, 8);
    cr_expect_eq(process->peak[1], 66 * MIB);
    cr_expect(advice.verdict == VERDICT_UNKNOWN && isnan(advice.step) && isnan(predicted("fit")));
}

Test(report, untidy_logs_read_as_clean)
{
    char *clean = strdup(file_read(SAMPLED)), *untidy = malloc(4 * strlen(clean)), *end = untidy;
    cr_assert(read_log(clean));
    char *wanted = rendered(render_json);
    end = stpcpy(end, "\xef\xbb\xbf");
    for (const char *at = clean; *at; at++)
        end = *at == '\n' ? stpcpy(end, "\r\n\r\n \n") : mempcpy(end, at, 1);
    for (size_t cut = 0; cut < 100; cut++) {
        memcpy(end, clean, cut);
        cr_assert(read_bytes(untidy, (size_t)(end - untidy) + cut, NULL));
        cr_assert_str_eq(rendered(render_json), wanted);
    }
    cr_expect_str_empty(stderr_take());
}

Test(report, other_files_are_refused_and_bad_lines_are_named)
{
    cr_expect(!read_log("id,bytes\n1,2\n") && strstr(stderr_take(), "not a placement log"));
    cr_expect(!read_log("{'event':'start','pid':1,'format':2}\n"));
    cr_expect(strstr(stderr_take(), "format 2"));
    cr_expect(read_log(SPILLED "{'event':'al\n{'event':'news','pid':1,'t':9}\n"));
    cr_expect(strstr(stderr_take(), "log:3: not an event"));
    cr_expect_eq(job.processes[0]->seconds, 9);
}

Test(report, processes_share_a_file_and_pids)
{
    cr_assert(read_log(START(1, "") START(2, "") LINE("alloc", 1, 1, 1, "'hbm':1024")
                           LINE("alloc", 2, 1, 1, "'peer:1':1024") START(1, "")
                               LINE("alloc", 1, 1, 1, "'hbm':24,'host':1000")
                                   LINE("move", 3, 1, 9, "'host':1024")));
    cr_assert_eq(job.process_count, 4);
    const double spilled[] = {0, 1024, 1000, 1024};
    for (size_t i = 0; i < COUNT(spilled); i++)
        cr_expect_eq(job.processes[i]->peak_spilled, spilled[i]);
    cr_expect_str_eq(job.processes[1]->tier_names[1], "peer:1");
    cr_expect_eq(advice_rank(&job)[3], job.processes[0]);
    cr_expect(strstr(rendered(render_terminal), "killed"));
}

Test(report, a_long_log_keeps_its_peak_and_its_costliest)
{
    char *log;
    size_t length;
    FILE *out = open_memstream(&log, &length);
    for (int id = 1; id <= 3 * MOST_NOTABLE; id++)
        fprintf(out,
                "{\"event\":\"alloc\",\"pid\":1,\"t\":%d,\"id\":%d,\"bytes\":1,\"placement\":"
                "{\"host\":%d}}\n{\"event\":\"free\",\"pid\":1,\"id\":%d}\n"
                "{\"event\":\"sample\",\"pid\":1}\n",
                id, id, id == 12345 ? 4096 : 1, id);
    fclose(out);
    cr_assert(read_bytes(log, length, NULL));
    const struct process *process = job.processes[0];
    cr_expect(job.notable_count == MOST_NOTABLE && job.notable[0]->id == 12345);
    float peak = 0;
    for (size_t i = 0; i < process->point_count; i++)
        peak = fmaxf(peak, process->points[i].peak[1]);
    cr_expect(peak == 4096 && process->point_count <= MOST_POINTS);
    cr_expect(process->sample_count > MOST_SAMPLES / 2 && process->sample_count <= MOST_SAMPLES);
    cr_expect_eq(process->samples[process->sample_count - 1].t, 3 * MOST_NOTABLE);
}

Test(report, hbm_never_holds_more_than_the_card)
{
#define FULL                                                                                       \
    START(1, ",'tiers':{'hbm':1024}")                                                              \
    LINE("alloc", 1, 1, 1, "'hbm':1024") LINE("alloc", 1, 1, 2, "'host':1024")
    cr_assert(
        read_log(FULL LINE("move", 1, 2, 2, "'hbm':1024") LINE("move", 1, 2, 1, "'host':1024")));
    cr_expect_eq(job.processes[0]->peak[0], 1024);
    cr_assert(read_log(
        FULL "{'event':'move','pid':1,'id':2,'reason':'staged','placement':{'hbm':1024}}\n"));
    cr_expect_eq(job.processes[0]->peak[0], 1024);
    cr_assert(read_log(
        FULL "{'event':'move','pid':1,'id':2,'reason':'loop','placement':{'hbm':1024}}\n"));
    cr_expect(job.processes[0]->peak[0] == 1024 && job.processes[0]->peak_total == 2048);
}

Test(report, parking_is_not_overflow_or_thrashing)
{
#define FITS START(1, ",'tiers':{'hbm':4096}") LINE("alloc", 1, 1, 1, "'hbm':1024")
#define NAP                                                                                        \
    "{'event':'move','pid':1,'t':2,'id':1,'reason':'parked','placement':{'host':1024}}\n"          \
    "{'event':'sample','pid':1,'t':3}\n"                                                           \
    "{'event':'move','pid':1,'t':4,'id':1,'reason':'woken','placement':{'hbm':1024}}\n"
    cr_assert(read_log(FITS THRICE(NAP NAP)));
    cr_expect(advice.verdict == VERDICT_FITS && !advice.remedy_count);
    cr_expect(strstr(advice.headline.text, "parked"));
    cr_assert(read_log(SPILLED THRICE(NAP NAP)));
    cr_expect(advice.verdict == VERDICT_UNKNOWN && strstr(advice.notes[0].text, "parked"));
}

Test(report, stored_bytes_are_in_no_tier)
{
    cr_assert(read_log(FITS LINE("store", 1, 2, 1, "")));
    cr_expect(job.processes[0]->peak_total == 1024 &&
              job.processes[0]->points[job.processes[0]->point_count - 1].last[0] == 0);
    cr_expect(advice.verdict == VERDICT_FITS && !strstr(advice.notes[0].text, "spilled"));
}

Test(report, names_stay_text)
{
    cr_assert(read_log(SPILLED "{'event':'name','pid':1,'id':1,'bytes':1024,'name':"
                               "'</script>\\u001b[2J\\u202e\xff\\n%s \\ud83d\\ude00\\''}\n"));
    const char *shown = "</script>\\x1b[2J\\u202e\\xff\\x0a%s \xf0\x9f\x98\x80\"";
    cr_expect(strstr(rendered(render_terminal), shown));
    char *text = rendered(render_json);
    cr_expect(!strchr(text, '<'));
    json_t *first = json_array_get(json_object_get(json_loads(text, 0, NULL), "allocations"), 0);
    cr_expect_str_eq(json_string_value(json_object_get(first, "name")), shown);
}

Test(report, an_origin_is_past_the_allocator)
{
    cr_assert(read_log("{'event':'alloc','pid':1,'id':1,'origin':5}\n{'event':'origin','pid':1,'"
                       "origin':5,'frames':["
                       "{'library':'libc10_cuda.so'},{'library':'libtorch.so','symbol':'_"
                       "ZN2at6detail10empty_cudaEv'},"
                       "{'library':'libtorch.so'},{'library':'libtorch.so','symbol':'_"
                       "ZN2at6native5cloneERKi'}]}\n"));
    cr_expect_str_eq(allocation_label(job.notable[0]), "at::native::clone (libtorch.so)");
}

/* Replaces or drops a few bytes, and returns the new length. */
static size_t mutate(char *text, size_t length, uint64_t *state)
{
    static const char bytes[] = "{}[]\":,\\u-.e0199\n\r <\x1b\xc3\xff";
    for (uint64_t changes = 1 + random_next(state) % 6; changes-- && length > 16;) {
        size_t at = random_next(state) % (length - 8), count = random_next(state) % 8;
        if (count < 5)
            text[at] = bytes[random_next(state) % (sizeof bytes - 1)];
        else
            memmove(text + at, text + at + count, (length -= count) - at);
    }
    text[length] = '\0';
    return length;
}

Test(report, any_log_gives_good_json)
{
    char *log = strdup(file_read(SAMPLED)), *changed = strdup(log), *traced;
    uint64_t state = 11;
    for (int round = 0; round < 300; round++) {
        size_t length = mutate(memcpy(changed, log, strlen(log) + 1), strlen(log), &state);
        LLVMFuzzerTestOneInput((const uint8_t *)changed, length);
        struct trace trace = trace_begin(open_memstream(&traced, &(size_t){0}));
        read_bytes(changed, length, &trace);
        trace_end(&trace);
        fclose(trace.out);
        char *texts[] = {traced, job.process_count ? rendered(render_json) : strdup("{}")};
        for (size_t i = 0; i < COUNT(texts); i++) {
            json_error_t error;
            json_t *parsed = json_loads(texts[i], JSON_DECODE_INT_AS_REAL, &error);
            cr_assert(parsed, "round %d: %s", round, error.text);
            json_decref(parsed);
            free(texts[i]);
        }
    }
}

Test(report, the_scanner_agrees_with_a_library)
{
    static const char line[] = "{\"s\":\"a\\\"\\u00e9\\ud83d\\ude00\\n/\\/\",\"n\":-12.5e3,\"w\":"
                               "140737488355328,\"l\":[1,{\"x\":null},[],true] , \"z\":0.25}";
    uint64_t state = 5;
    unsigned compared = 0;
    for (int round = 0; round < 30000; round++) {
        char text[sizeof line];
        mutate(memcpy(text, line, sizeof line), sizeof line - 1, &state);
        json_t *wanted = json_loads(text, JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, NULL);
        bool comparable = json_is_object(wanted) && !strchr(text, '\n');
        const struct value *found = scan_object(text);
        cr_assert(found || !comparable, "round %d", round);
        VALUE_FOREACH (member, comparable ? found : NULL) {
            json_t *value = json_object_get(wanted, member->key);
            cr_assert(value && member->number == json_number_value(value));
            cr_assert(!json_is_string(value) || !strcmp(member->text, json_string_value(value)));
        }
        compared += comparable;
        json_decref(wanted);
    }
    cr_expect_gt(compared, 1000);
}
