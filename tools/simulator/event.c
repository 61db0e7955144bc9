#include "capture.h"
#include "pool.h"
#include "report.h"
#include "share.h"

struct CUevent_st {
    struct object object;
    unsigned flags;
    struct op *recorded;
    double recorded_at; /* by the clock of the thread that did so */
    struct capture_point captured;
    struct progress *shared; /* if it is an interprocess event */
    bool imported;
};

static CUresult check_event(CUevent event)
{
    TRY(object_check(event, OBJECT_EVENT));
    return event->object.context->fault;
}

static CUresult check_event_of(CUevent event, CUcontext context)
{
    TRY(check_event(event));
    return event->object.context == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Takes over the reference to the operation. */
static void set_recorded(CUevent event, struct op *op)
{
    op_drop(event->recorded);
    event->recorded = op;
    event->recorded_at = caller.now;
    capture_point_clear(&event->captured);
}

static CUevent event_new(unsigned flags, struct progress *shared)
{
    CUevent event = object_new(OBJECT_EVENT, sizeof *event, context_current());
    event->flags = flags;
    event->shared = shared;
    return event;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(phEvent && Flags < 2 * CU_EVENT_INTERPROCESS);
    queue_await_blocked_calls();
    TRY(context_usable(context_current()));
    struct progress *shared = NULL;
    if (Flags & CU_EVENT_INTERPROCESS) {
        REQUIRE(Flags & CU_EVENT_DISABLE_TIMING);
        if (!(shared = progress_new()))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *phEvent = event_new(Flags, shared);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *pHandle, CUevent event)
{
    API_ENTER(NEED_INIT);
    TRY(check_event(event));
    REQUIRE(pHandle && event->shared && !event->imported);
    progress_describe(event->shared, pHandle);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *phEvent, CUipcEventHandle handle)
{
    API_ENTER(NEED_CONTEXT);
    REQUIRE(phEvent);
    struct progress *shared;
    TRY(progress_open(&handle, &shared));
    *phEvent = event_new(CU_EVENT_DISABLE_TIMING, shared);
    (*phEvent)->imported = true;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    API_ENTER(NEED_INIT);
    TRY(object_check(hEvent, OBJECT_EVENT));
    set_recorded(hEvent, NULL);
    object_retire(hEvent);
    free(hEvent);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    TRY(stream_resolve(&stream));
    TRY(check_event_of(event, stream->object.context));
    TRY(capture_check_legacy(stream));
    caller_charge(EVENT_COST, 0);
    if (stream->capture) {
        set_recorded(event, NULL);
        return capture_record(stream, &event->captured);
    }
    if (event->shared)
        progress_record(event->shared, stream);
    else
        queue_submit(stream, (struct work){.kind = WORK_MARKER}, NULL);
    set_recorded(event, op_hold(stream->last));
    return CUDA_SUCCESS;
}

void event_record_by_node(CUevent event, CUstream stream)
{
    if (object_is(event, OBJECT_EVENT))
        set_recorded(event, op_hold(stream->last));
    else
        report_violation(CUDA_ERROR_INVALID_HANDLE, "a graph records an event that is gone");
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    API_ENTER(NEED_INIT);
    return record(hEvent, hStream);
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags)
{
    API_ENTER(NEED_INIT);
    return flags ? CUDA_ERROR_NOT_SUPPORTED : record(hEvent, hStream);
}

static CUresult check_for_wait(CUevent event)
{
    TRY(check_event(event));
    TRY(capture_forbid_point(&event->captured));
    return capture_check_unsafe();
}

CUresult cuEventQuery(CUevent hEvent)
{
    API_ENTER(NEED_INIT);
    TRY(check_for_wait(hEvent));
    bool done =
        queue_poll(hEvent->recorded) && (!hEvent->shared || progress_is_complete(hEvent->shared));
    return done ? hEvent->object.context->fault : inspect_not_ready();
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    API_ENTER(NEED_INIT);
    TRY(check_for_wait(hEvent));
    CUcontext context = hEvent->object.context;
    struct progress *shared = hEvent->shared;
    queue_wait(hEvent->recorded);
    if (shared)
        progress_await(shared);
    pool_after_wait();
    return context->fault;
}

static CUresult check_timed(CUevent event)
{
    TRY(check_event(event));
    TRY(capture_forbid_point(&event->captured));
    if (!event->recorded || (event->flags & CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_HANDLE;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    API_ENTER(NEED_INIT);
    REQUIRE(pMilliseconds);
    TRY(check_timed(hStart));
    TRY(check_timed(hEnd));
    if (!queue_poll(hEnd->recorded) || !queue_poll(hStart->recorded))
        return CUDA_ERROR_NOT_READY;
    *pMilliseconds = (float)(1e3 * (hEnd->recorded->time - hStart->recorded->time));
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    TRY(check_event(hEvent));
    if (Flags)
        return CUDA_ERROR_NOT_SUPPORTED;
    caller_charge(EVENT_COST, 0);
    if (hEvent->captured.capture_id || (hStream->capture && hEvent->recorded))
        return capture_join(hStream, &hEvent->captured);
    TRY(capture_check_legacy(hStream));
    /* Whichever thread made the record, this one must have waited for it. */
    caller_catch_up(hEvent->recorded_at);
    if (hEvent->recorded)
        queue_submit(hStream, (struct work){.kind = WORK_MARKER}, hEvent->recorded);
    if (hEvent->shared && !hStream->capture)
        progress_await_on(hEvent->shared, hStream);
    return CUDA_SUCCESS;
}

static CUresult resolve_whole_context(CUcontext *context)
{
    TRY(api_since(12050));
    TRY(context_resolve(context));
    caller_charge(EVENT_COST, 0);
    return capture_forbid_in(*context);
}

CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    API_ENTER(NEED_INIT);
    TRY(resolve_whole_context(&hCtx));
    TRY(check_event_of(hEvent, hCtx));
    set_recorded(hEvent, queue_mark_context(hCtx));
    return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent)
{
    API_ENTER(NEED_INIT);
    TRY(resolve_whole_context(&hCtx));
    TRY(check_event(hEvent));
    TRY(capture_forbid_point(&hEvent->captured));
    queue_submit(hCtx->markers, (struct work){.kind = WORK_MARKER}, hEvent->recorded);
    op_drop(hCtx->barrier);
    hCtx->barrier = op_hold(hCtx->markers->last);
    return CUDA_SUCCESS;
}

#undef cuEventElapsedTime
API_EXPORT CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
