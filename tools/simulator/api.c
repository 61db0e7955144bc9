#include "api.h"

#include "company.h"
#include "context.h"
#include "ledger.h"
#include "report.h"
#include "settings.h"
#include "uvm/events.h"
#include "wall.h"

#include <search.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

/* Error-checking, so that a fault on managed memory can tell whether its thread holds it. */
pthread_mutex_t api_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
_Thread_local struct caller caller;

/* Set by the _ptds and _ptsz exports just before they jump to the plain one. */
_Thread_local bool api_per_thread_call;

static atomic_bool initialised;
static bool forked;
static void *objects;
static uint64_t object_counts[OBJECT_KINDS];

uint64_t next_serial(void)
{
    static uint64_t serial;
    return ++serial;
}

void *checked(void *allocated)
{
    if (!allocated) {
        report_say("this machine is out of memory");
        abort();
    }
    return allocated;
}

void *zalloc(size_t bytes)
{
    return checked(calloc(1, MAX(bytes, 1)));
}

void *duplicate(const void *source, size_t bytes)
{
    return bytes ? memcpy(checked(malloc(bytes)), source, bytes) : NULL;
}

void start_thread(void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* a host function may touch managed memory */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    if (error) {
        report_say("cannot start a thread: %s", strerror(error));
        abort();
    }
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int64_t real_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void process_reach(double time)
{
    totals.seconds = MAX(totals.seconds, time);
    ledger_show_time(totals.seconds);
}

void caller_catch_up(double time)
{
    caller.now = MAX(caller.now, time);
    process_reach(time);
}

void caller_charge(struct cost cost, size_t bytes)
{
    caller_catch_up(caller.now +
                    1e-6 * (cost.microseconds + cost.per_mib * (double)bytes / (1 << 20)));
}

static CUresult admit(enum api_need need)
{
    if (!caller.id) {
        caller.id = next_serial();
        caller.now = totals.seconds;
    }
    company_admit();
    wall_admit();
    if (caller.in_host_function)
        return report_violation(CUDA_ERROR_NOT_PERMITTED, "%s from a host function", caller.call);
    TRY(inspect_call(caller.call));
    return need == NEED_CONTEXT ? context_usable(context_current()) : CUDA_SUCCESS;
}

static void leave(void)
{
    double lead = wall_seconds_until(caller.now);
    pthread_mutex_unlock(&api_lock);
    wall_sleep(lead);
    company_depart();
}

CUresult api_enter(const char *name, enum api_need need)
{
    caller.call = name;
    caller.per_thread_stream = api_per_thread_call;
    api_per_thread_call = false;
    if (!initialised || forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    company_arrive();
    wall_arrive();
    pthread_mutex_lock(&api_lock);
    CUresult result = admit(need);
    if (result != CUDA_SUCCESS)
        leave();
    return result;
}

void api_leave(const CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
        leave();
}

CUresult api_since(int version)
{
    return settings.driver_version < version ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static void note_fork(void)
{
    forked = true;
}

static CUresult initialise(void)
{
    REQUIRE(settings_load());
    if (settings.gpus == 0)
        return CUDA_ERROR_NO_DEVICE;
    if (!ledger_join())
        return CUDA_ERROR_OPERATING_SYSTEM;
    report_start();
    tools_start();
    pthread_atfork(NULL, NULL, note_fork);
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned Flags)
{
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    REQUIRE(Flags == 0);
    pthread_mutex_lock(&api_lock);
    CUresult result = initialised ? CUDA_SUCCESS : initialise();
    pthread_mutex_unlock(&api_lock);
    return result;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    REQUIRE(driverVersion);
    settings_load();
    *driverVersion = settings.driver_version;
    return CUDA_SUCCESS;
}

__attribute__((destructor)) static void finish(void)
{
    if (!initialised || forked)
        return;
    pthread_mutex_lock(&api_lock);
    report_write();
    pthread_mutex_unlock(&api_lock);
}

static int compare_handles(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

void *object_new(enum object_kind kind, size_t bytes, CUcontext context)
{
    struct object *object = zalloc(bytes);
    *object = (struct object){kind, context, context ? context->id : 0};
    checked(tsearch(object, &objects, compare_handles));
    object_counts[kind]++;
    return object;
}

bool object_is(const void *handle, enum object_kind kind)
{
    const struct object *object = handle;
    return object && tfind(object, &objects, compare_handles) && object->kind == kind &&
           (!object->context || object->context->id == object->context_id);
}

CUresult object_check(const void *handle, enum object_kind kind)
{
    return object_is(handle, kind) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void object_retire(void *handle)
{
    if (tdelete(handle, &objects, compare_handles))
        object_counts[((struct object *)handle)->kind]--;
}

uint64_t object_count(enum object_kind kind)
{
    return object_counts[kind];
}
