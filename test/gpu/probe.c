#include "probe.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_CRASHES = 8, /* each costs a new context, about a second on a card */
    PROBE_TIMEOUT_S = 20,
    HOLD_POLL_US = 50
};

CUstream probe_stream;
CUdeviceptr probe_word;

static void open_unlabelled(void)
{
    gpu_open();
    probe_stream = probe_new_stream();
    probe_word = probe_allocate(sizeof(uint64_t));
    /* A kernel's first launch may wait for the context, which would spoil a probe for waiting. */
    gpu_add(probe_word, 1, 1, probe_stream);
    probe_sum(probe_word, 0);
}

void probe_open(void)
{
    open_unlabelled();
    test_answer("source", "%s", gpu_label());
}

CUstream probe_new_stream(void)
{
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent probe_new_event(void)
{
    CUevent event;
    CU(cuEventCreate(&event, CU_EVENT_DEFAULT));
    return event;
}

CUdeviceptr probe_allocate(size_t bytes)
{
    CUdeviceptr p;
    CU(cuMemAlloc(&p, bytes));
    return p;
}

void *probe_pageable(size_t bytes)
{
    void *p = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(p != MAP_FAILED);
    return p;
}

uint64_t probe_sum(CUdeviceptr p, size_t bytes)
{
    return gpu_read_sum(p, bytes / 8, probe_word, probe_stream);
}

bool probe_works(CUdeviceptr p, size_t bytes)
{
    static uint64_t seed;
    gpu_fill(p, bytes / 8, ++seed, probe_stream);
    return probe_sum(p, bytes) == gpu_sum_of_fill(bytes / 8, seed);
}

const char *probe_key(const char *format, ...)
{
    static _Thread_local char key[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key, sizeof key, format, arguments);
    va_end(arguments);
    return key;
}

const char *probe_yes_no(bool yes)
{
    return yes ? "yes" : "no";
}

CUresult probe_code(const char *key, CUresult result)
{
    test_answer(key, "%s", gpu_error_name(result));
    return result;
}

static void wait_for_release(void *argument)
{
    struct hold *hold = argument;
    double deadline = test_wall_seconds() + hold->seconds;
    while (!hold->released && test_wall_seconds() < deadline)
        usleep(HOLD_POLL_US);
    hold->ended = true;
}

void hold_start(struct hold *hold, double seconds, CUstream stream)
{
    hold->seconds = seconds;
    hold->released = false;
    hold->ended = false;
    CU(cuLaunchHostFunc(stream, wait_for_release, hold));
}

static void *run_helper(void *argument)
{
    struct helper *helper = argument;
    CU(cuCtxSetCurrent(gpu.context));
    helper->before();
    sem_post(&helper->started);
    sem_wait(&helper->finish);
    if (helper->after)
        helper->after();
    return NULL;
}

void helper_start(struct helper *helper, void (*before)(void), void (*after)(void))
{
    helper->before = before;
    helper->after = after;
    sem_init(&helper->started, 0, 0);
    sem_init(&helper->finish, 0, 0);
    CHECK(pthread_create(&helper->thread, NULL, run_helper, helper) == 0);
    sem_wait(&helper->started);
}

void helper_finish(struct helper *helper)
{
    sem_post(&helper->finish);
    CHECK(pthread_join(helper->thread, NULL) == 0);
}

void finding_add(struct finding *finding, const char *format, ...)
{
    char word[sizeof finding->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(word, sizeof word, format, arguments);
    va_end(arguments);
    size_t used = strlen(finding->text);
    CHECK(snprintf(finding->text + used, sizeof finding->text - used, "%s%s", used ? " " : "",
                   word) >= 0);
}

bool finding_has(const struct finding *finding, const char *word)
{
    return strstr(finding->text, word) != NULL;
}

struct progress {
    size_t next;
    struct finding findings[];
};

static _Noreturn void survey_rest(const struct survey *survey, struct progress *progress)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (progress->next == 0)
        probe_open();
    else
        open_unlabelled();
    if (survey->open)
        survey->open();
    for (; progress->next < survey->count; progress->next++) {
        alarm(PROBE_TIMEOUT_S);
        survey->probe(progress->next, progress->findings);
        survey->report(progress->next, progress->findings);
    }
    _exit(0);
}

void survey_run(const struct survey *survey)
{
    size_t bytes = sizeof(struct progress) + survey->count * sizeof(struct finding);
    struct progress *progress =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(progress != MAP_FAILED);
    for (int crashes = 0; progress->next < survey->count; crashes++) {
        CHECK_MSG(crashes < MAX_CRASHES, "gave up at probe %zu of %zu after %d crashes",
                  progress->next, survey->count, crashes);
        int status;
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0)
            survey_rest(survey, progress);
        CHECK(waitpid(child, &status, 0) == child);
        if (progress->next == survey->count)
            break;
        bool crashed = WIFSIGNALED(status) && WTERMSIG(status) != SIGALRM;
        finding_add(&progress->findings[progress->next], crashed ? "crashed" : "stopped");
        survey->report(progress->next++, progress->findings);
        CHECK_MSG(crashed, "probe %zu of %zu %s", progress->next, survey->count,
                  WIFSIGNALED(status) ? "hung" : "failed");
    }
}
