#pragma GCC visibility push(default)
#include "inspect.h"
#pragma GCC visibility pop

#include "settings.h"
#include "space.h"

#include <fnmatch.h>
#include <stdio.h>

static _Thread_local uint64_t own_calls;
static uint64_t calls;
static const char *first_failed;
static const struct caller *planner;

static bool names(const char *pattern, const char *function)
{
    char plain[sizeof settings.fail.function];
    snprintf(plain, sizeof plain, "%.*s", (int)strcspn(function, "_"), function);
    return fnmatch(pattern, function, 0) == 0 || fnmatch(pattern, plain, 0) == 0;
}

CUresult inspect_call(const char *function)
{
    const struct cudasim_failure *plan = &settings.fail;
    own_calls++;
    bool is_spared =
        plan->callers == (planner == &caller ? CUDASIM_OTHER_THREADS : CUDASIM_THIS_THREAD);
    if (!plan->nth || is_spared || !names(plan->function, function))
        return CUDA_SUCCESS;
    if (++calls < plan->nth || (calls > plan->nth && !plan->lasting))
        return CUDA_SUCCESS;
    first_failed = first_failed ? first_failed : function;
    return (CUresult)plan->error;
}

CUresult inspect_not_ready(void)
{
    own_calls--;
    return CUDA_ERROR_NOT_READY;
}

const char *cudasim_fail(const struct cudasim_failure *plan)
{
    pthread_mutex_lock(&api_lock);
    const char *failed = first_failed;
    settings.fail = *plan;
    planner = &caller;
    calls = 0;
    first_failed = NULL;
    pthread_mutex_unlock(&api_lock);
    return failed;
}

struct cudasim_holdings cudasim_holdings(void)
{
    pthread_mutex_lock(&api_lock);
    struct cudasim_holdings holdings = {object_count(OBJECT_MEMORY), region_count, 0, own_calls};
    for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++)
        holdings.objects += kind == OBJECT_MEMORY ? 0 : object_count(kind);
    pthread_mutex_unlock(&api_lock);
    return holdings;
}

void cudasim_prepare_launch(void)
{
    pthread_mutex_lock(&api_lock);
    caller_charge(COST(settings.launch_us, 0), 0);
    pthread_mutex_unlock(&api_lock);
}
