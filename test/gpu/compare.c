/*
 * compare FIRST SECOND: lists the conformance answers on which two results files differ. Figures
 * vary from run to run and are left out, as are cases that either run skipped. Exits as diff does.
 */
#include <errno.h>
#include <error.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How the runner starts a line. Other suites may share the file. */
#define PREFIX "{\"suite\": \"conformance\", \"name\": "

enum {
    TROUBLE = 2
};

struct answer {
    const char *name, *key, *text;
};

struct results {
    const char *path;
    char *contents;
    struct answer *answers;
    size_t count;
};

static const char *find(const struct results *results, const char *name, const char *key)
{
    for (const struct answer *each = results->answers; each < results->answers + results->count;
         each++)
        if (strcmp(each->key, key) == 0 && strcmp(each->name, name) == 0)
            return each->text;
    return NULL;
}

static _Noreturn void reject(const struct results *results, const char *problem)
{
    error(0, 0, "%s: %s", results->path, problem);
    exit(TROUBLE);
}

/* Cuts out the next string, escapes and all, and steps past it. */
static const char *take_string(const struct results *results, char **cursor)
{
    char *start = strchr(*cursor, '"'), *end = start;
    while (end && *++end != '"') {
        end += *end == '\\';
        if (!*end)
            end = NULL;
    }
    if (!end)
        reject(results, "a line is cut short");
    *end = '\0';
    *cursor = end + 1;
    return start + 1;
}

static void add(struct results *results, struct answer answer)
{
    results->answers = reallocarray(results->answers, results->count + 1, sizeof answer);
    if (!results->answers)
        abort();
    results->answers[results->count++] = answer;
}

static void read_case(struct results *results, char *cursor)
{
    const char *name = take_string(results, &cursor);
    if (find(results, name, "status"))
        reject(results, "holds more than one run of a case");
    while (strcmp(cursor, "}") != 0) {
        const char *key = take_string(results, &cursor);
        if (strncmp(cursor, ": \"", 3) != 0) {
            cursor += strcspn(cursor, ",}");
            continue;
        }
        const char *text = take_string(results, &cursor);
        if (strcmp(key, "source") != 0 && strcmp(key, "failure") != 0)
            add(results, (struct answer){name, key, text});
    }
}

static void read_results(struct results *results, const char *path)
{
    results->path = path;
    size_t capacity = 0;
    FILE *file = fopen(path, "re");
    if (!file || (getdelim(&results->contents, &capacity, '\0', file) < 0 && ferror(file)))
        reject(results, strerror(errno));
    bool empty = ftell(file) == 0;
    fclose(file);
    for (char *rest = empty ? NULL : results->contents, *line; (line = strsep(&rest, "\n"));)
        if (strncmp(line, PREFIX, strlen(PREFIX)) == 0)
            read_case(results, line + strlen(PREFIX));
    if (results->count == 0)
        reject(results, "holds no conformance results");
}

static bool was_skipped(const struct results *results, const char *name)
{
    const char *status = find(results, name, "status");
    return status && strcmp(status, "skip") == 0;
}

/* A case that one file lacks counts once, by its status. */
static bool show_difference(const struct results sides[2], const struct answer *question)
{
    const char *texts[2];
    for (int side = 0; side < 2; side++) {
        bool ran = find(&sides[side], question->name, "status");
        if (was_skipped(&sides[side], question->name) ||
            (!ran && strcmp(question->key, "status") != 0))
            return false;
        texts[side] = find(&sides[side], question->name, question->key);
    }
    if (texts[0] && texts[1] && strcmp(texts[0], texts[1]) == 0)
        return false;
    printf("%s: %s\n", question->name, question->key);
    for (int side = 0; side < 2; side++)
        printf("  %c %s\n", "<>"[side], texts[side] ? texts[side] : "(not recorded)");
    return true;
}

int main(int argc, char **argv)
{
    static struct results sides[2];
    if (argc != 3)
        error(TROUBLE, 0, "give two results files: the card's and the simulator's");
    read_results(&sides[0], argv[1]);
    read_results(&sides[1], argv[2]);
    size_t differences = 0;
    for (size_t i = 0; i < sides[0].count; i++)
        differences += show_difference(sides, &sides[0].answers[i]);
    for (size_t i = 0; i < sides[1].count; i++) {
        const struct answer *answer = &sides[1].answers[i];
        if (!find(&sides[0], answer->name, answer->key))
            differences += show_difference(sides, answer);
    }
    printf("%zu answers differ\n", differences);
    return differences > 0;
}
