#include "report_support.h"

#include <criterion/criterion.h>

struct job job;
struct advice advice;

bool read_bytes(const char *log, size_t length, struct trace *trace)
{
    job_free(&job);
    FILE *in = fmemopen((void *)log, length, "r");
    bool good = reader_read(&job, in, "log", trace);
    fclose(in);
    job_finish(&job);
    if (job.process_count)
        advice_for(job.processes[0], &advice);
    return good;
}

bool read_log(const char *log)
{
    static char text[1 << 20];
    size_t length = 0;
    for (; log[length]; length++)
        text[length] = log[length] == '\'' ? '"' : log[length];
    return read_bytes(text, length, NULL);
}

char *rendered(void (*render)(const struct job *, FILE *))
{
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    render(&job, out);
    fclose(out);
    return text;
}

const struct remedy *remedy(const char *key)
{
    for (size_t i = 0; i < advice.remedy_count; i++) {
        if (!strcmp(advice.remedies[i].key, key))
            return &advice.remedies[i];
    }
    cr_assert_fail("no remedy %s", key);
    return NULL;
}

double predicted(const char *key)
{
    return remedy(key)->seconds;
}
