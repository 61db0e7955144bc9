#include "events.h"

#include "json.h"
#include "process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct event *parsed;
static size_t parsed_count;
static size_t parsed_bytes;

static enum event_kind kind_of(const char *line)
{
    static const char *const names[EVENT_KINDS] = {"start",  "alloc",  "move", "free", "summary",
                                                   "origin", "sample", "name", "store"};
    for (enum event_kind kind = 0; kind < EVENT_KINDS; kind++)
        if (json_has_text(line, "event", names[kind]))
            return kind;
    FAIL("unknown event: %s", line);
}

static bool is_about_an_allocation(const struct event *event)
{
    return event->kind >= EVENT_ALLOC && event->kind <= EVENT_FREE;
}

static void parse_allocation(struct event *event)
{
    const char *line = event->line;
    const char *placement = json_find(line, "placement");
    const char *reason = json_find(line, "reason");
    CHECK_MSG(placement && *placement == '{', "no placement: %s", line);
    CHECK_MSG(reason && reason[0] == '"' && reason[1] != '"', "no reason: %s", line);
    event->id = json_integer(line, "id");
    event->address = json_integer(line, "address");
    event->bytes = json_integer(line, "bytes");
    event->hbm = json_find(placement, "hbm") ? json_integer(placement, "hbm") : 0;
    event->spilled = json_sum(placement) - event->hbm;
}

static void parse_line(const char *line)
{
    const char *end = json_skip(line);
    CHECK_MSG(*line == '{' && end && !*end, "not one JSON object: %s", line);
    const char *time = json_find(line, "t");
    CHECK_MSG(time && *time >= '0' && *time <= '9', "no time: %s", line);
    struct event event = {
        .kind = kind_of(line),
        .pid = (pid_t)json_integer(line, "pid"),
        .t = strtod(time, NULL),
        .line = line,
    };
    if (is_about_an_allocation(&event) || event.kind == EVENT_STORE)
        parse_allocation(&event);
    struct event *grown = reallocarray(parsed, parsed_count + 1, sizeof *parsed);
    CHECK(grown);
    parsed = grown;
    parsed[parsed_count++] = event;
}

static void parse_from(int file, size_t bytes)
{
    char *text = calloc(bytes + 1, 1);
    CHECK(text && pread(file, text, bytes, (off_t)parsed_bytes) == (ssize_t)bytes);
    for (char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        parse_line(text_of("%.*s", (int)(end - line), line));
        parsed_bytes += (size_t)(end - line) + 1;
    }
    free(text);
}

struct events events_read(void)
{
    static int file = -1;
    if (file < 0)
        file = open(test_scratch_path(EVENTS_FILE), O_RDONLY | O_CLOEXEC);
    struct stat info;
    if (file >= 0 && fstat(file, &info) == 0 && (size_t)info.st_size > parsed_bytes)
        parse_from(file, (size_t)info.st_size - parsed_bytes);
    return (struct events){parsed, parsed_count};
}

size_t events_count(enum event_kind kind)
{
    struct events log = events_read();
    size_t count = 0;
    for (size_t i = 0; i < log.count; i++)
        count += log.all[i].kind == kind;
    return count;
}

struct event events_latest(uint64_t address)
{
    struct events log = events_read();
    pid_t self = getpid();
    for (size_t i = log.count; i-- > 0;)
        if (log.all[i].address == address && log.all[i].pid == self)
            return log.all[i];
    FAIL("the log never mentions address %#llx", (unsigned long long)address);
}

const char *events_last_line(enum event_kind kind)
{
    struct events log = events_read();
    for (size_t i = log.count; i-- > 0;) {
        if (log.all[i].kind == kind)
            return log.all[i].line;
    }
    return "{}";
}

uint64_t events_counter(const char *name)
{
    const char *summary = events_last_line(EVENT_SUMMARY);
    CHECK_MSG(strcmp(summary, "{}") != 0, "the log has no summary");
    return json_integer(summary, name);
}

/* What one process's lines have added up to so far. */
struct story {
    const struct event **latest; /* by id */
    size_t ids;
    uint64_t allocations, spills, moved_in, moved_out;
    bool ended;
};

static const struct event *previous_mention(struct story *story, const struct event *event)
{
    if (event->id >= story->ids) {
        size_t ids = 2 * event->id + 1;
        const struct event **grown = (void *)calloc(ids, sizeof(void *));
        CHECK(grown);
        for (size_t id = 0; id < story->ids; id++)
            grown[id] = story->latest[id];
        free((void *)story->latest);
        story->latest = grown;
        story->ids = ids;
    }
    const struct event *before = story->latest[event->id];
    story->latest[event->id] = event;
    return before;
}

static void audit_allocation(struct story *story, const struct event *before,
                             const struct event *event)
{
    uint64_t placed = event->kind == EVENT_FREE ? 0 : event->bytes;
    CHECK_MSG(event->hbm + event->spilled == placed, "does not add up: %s", event->line);
    if (event->kind == EVENT_ALLOC) {
        CHECK_MSG(!before, "id used twice: %s", event->line);
        story->allocations++;
        story->spills += event->spilled > 0;
        return;
    }
    CHECK_MSG(before && before->kind != EVENT_FREE, "not live: %s", event->line);
    CHECK_MSG(before->address == event->address && before->bytes == event->bytes,
              "%s contradicts %s", event->line, before->line);
    if (event->kind == EVENT_MOVE && event->hbm > before->hbm)
        story->moved_in += event->hbm - before->hbm;
    else if (event->kind == EVENT_MOVE)
        story->moved_out += before->hbm - event->hbm;
}

/* A move line shows only an allocation's net change, so the counters may be larger. */
static void audit_summary(struct story *story, const char *line)
{
    CHECK_EQ(json_integer(line, "allocations"), story->allocations);
    CHECK_EQ(json_integer(line, "spills"), story->spills);
    CHECK(json_integer(line, "moved_in_bytes") >= story->moved_in);
    CHECK(json_integer(line, "moved_out_bytes") >= story->moved_out);
    story->ended = true;
}

static void audit_process(const struct event *start, const struct event *end)
{
    struct story story = {0};
    CHECK_EQ(json_integer(start->line, "format"), 1);
    for (const struct event *event = start + 1; event < end; event++) {
        if (event->pid != start->pid)
            continue;
        CHECK_MSG(!story.ended && event->kind != EVENT_START, "out of place: %s", event->line);
        CHECK_MSG(event->t >= start->t, "before the start: %s", event->line);
        if (event->kind == EVENT_SUMMARY)
            audit_summary(&story, event->line);
        else if (is_about_an_allocation(event))
            audit_allocation(&story, previous_mention(&story, event), event);
    }
    free((void *)story.latest);
}

static bool has_started(const struct event *first, const struct event *event)
{
    for (; first < event; first++)
        if (first->kind == EVENT_START && first->pid == event->pid)
            return true;
    return false;
}

void events_audit(void)
{
    struct events log = events_read();
    for (const struct event *event = log.all; event < log.all + log.count; event++) {
        if (event->kind == EVENT_START)
            audit_process(event, log.all + log.count);
        else
            CHECK_MSG(has_started(log.all, event), "no start before: %s", event->line);
    }
}
