#include "capture.h"

#include "graph.h"
#include "report.h"

struct capture {
    uint64_t id;
    CUstreamCaptureMode mode;
    uint64_t thread;
    CUstream origin;
    CUgraph graph;
    bool invalidated;
    LIST_ENTRY(capture) link;
};

static LIST_HEAD(, capture) captures;

static CUresult invalidate(struct capture *capture, CUresult error, const char *cause)
{
    capture->invalidated = true;
    return report_violation(error, "%s invalidated a capture: %s", caller.call, cause);
}

static bool forbids_unsafe_calls(const struct capture *capture)
{
    if (caller.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture->thread == caller.id)
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           caller.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    struct capture *capture;
    LIST_FOREACH (capture, &captures, link)
        if (forbids_unsafe_calls(capture))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "the call is unsafe in this thread's capture mode");
    return result;
}

CUresult capture_forbid_in(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    CUstream stream;
    LIST_FOREACH (stream, &context->streams, link)
        if (stream->capture)
            result = invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "it covers the whole context");
    return result;
}

static struct capture *capture_blocking(CUstream legacy)
{
    CUcontext context = legacy->object.context;
    if (legacy != context->legacy || LIST_EMPTY(&captures))
        return NULL;
    CUstream stream;
    LIST_FOREACH (stream, &context->streams, link)
        if (stream->capture && !(stream->flags & CU_STREAM_NON_BLOCKING))
            return stream->capture;
    return NULL;
}

CUresult capture_check_legacy(CUstream stream)
{
    struct capture *capture = capture_blocking(stream);
    if (!capture)
        return CUDA_SUCCESS;
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "it uses the legacy stream while a blocking stream captures");
}

CUresult capture_forbid_on(CUstream stream)
{
    if (!stream->capture)
        return capture_check_legacy(stream);
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "it cannot be captured");
}

static CUresult check_valid(const struct capture *capture)
{
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_add(CUstream stream, struct work work)
{
    if (stream->capture->invalidated) {
        work_drop(&work);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    CUgraphNode node = graph_add(stream->capture->graph, stream->frontier, work);
    stream->frontier.count = 0;
    nodes_add(&stream->frontier, node);
    return CUDA_SUCCESS;
}

static void merge(struct nodes *into, struct nodes from)
{
    for (size_t i = 0; i < from.count; i++)
        if (nodes_index(*into, from.items[i]) == into->count)
            nodes_add(into, from.items[i]);
}

void capture_point_clear(struct capture_point *point)
{
    free(point->nodes.items);
    *point = (struct capture_point){0};
}

CUresult capture_record(CUstream stream, struct capture_point *point)
{
    TRY(check_valid(stream->capture));
    point->capture_id = stream->capture->id;
    merge(&point->nodes, stream->frontier);
    return CUDA_SUCCESS;
}

static struct capture *capture_of(const struct capture_point *point)
{
    struct capture *capture;
    LIST_FOREACH (capture, &captures, link)
        if (capture->id == point->capture_id)
            break;
    return capture;
}

CUresult capture_join(CUstream stream, const struct capture_point *point)
{
    if (!point->capture_id)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "it waits for work outside the capture");
    struct capture *capture = capture_of(point);
    REQUIRE(capture);
    TRY(check_valid(capture));
    if (stream == stream->object.context->legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "the legacy stream cannot join it");
    if (stream->capture && stream->capture != capture) {
        stream->capture->invalidated = true;
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "it would merge two captures");
    }
    stream->capture = capture;
    merge(&stream->frontier, point->nodes);
    return CUDA_SUCCESS;
}

CUresult capture_forbid_point(const struct capture_point *point)
{
    if (!point->capture_id)
        return CUDA_SUCCESS;
    struct capture *capture = capture_of(point);
    REQUIRE(capture);
    return invalidate(capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in it");
}

/* Returns the graph, which the caller now owns. */
static CUgraph end(struct capture *capture)
{
    CUcontext context;
    LIST_FOREACH (context, &contexts, link) {
        CUstream stream;
        LIST_FOREACH (stream, &context->streams, link) {
            if (stream->capture == capture) {
                stream->capture = NULL;
                stream->frontier.count = 0;
            }
        }
    }
    CUgraph graph = capture->graph;
    LIST_REMOVE(capture, link);
    free(capture);
    return graph;
}

void capture_leave(CUstream stream)
{
    if (stream->capture && stream->capture->origin == stream)
        graph_delete(end(stream->capture));
    stream->capture = NULL;
}

void capture_abandon(CUcontext context)
{
    CUstream stream;
    LIST_FOREACH (stream, &context->streams, link)
        capture_leave(stream);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (hStream == hStream->object.context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (hStream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = zalloc(sizeof *capture);
    *capture = (struct capture){next_serial(), mode, caller.id, hStream, .graph = graph_new()};
    LIST_INSERT_HEAD(&captures, capture, link);
    hStream->capture = capture;
    return CUDA_SUCCESS;
}

static CUresult check_complete(struct capture *capture)
{
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != caller.id)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                          "another thread began it");
    TRY(check_valid(capture));
    if (!graph_leads_to(capture->graph, capture->origin->frontier))
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                          "a forked stream was not joined");
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    if (phGraph)
        *phGraph = NULL;
    struct capture *capture = hStream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != hStream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                          "it began in another stream");
    CUresult result = check_complete(capture);
    CUgraph graph = end(capture);
    if (result == CUDA_SUCCESS && phGraph)
        *phGraph = graph;
    else
        graph_delete(graph);
    return result;
}

static CUresult get_status(CUstream *stream, CUstreamCaptureStatus *status)
{
    TRY(stream_resolve(stream));
    REQUIRE(status);
    if (capture_blocking(*stream))
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    const struct capture *capture = (*stream)->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture)
        *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    API_ENTER(NEED_INIT);
    return get_status(&hStream, captureStatus);
}

CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
                                const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out)
{
    API_ENTER(NEED_INIT);
    TRY(get_status(&hStream, captureStatus_out));
    if (*captureStatus_out != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_SUCCESS;
    if (id_out)
        *id_out = hStream->capture->id;
    if (graph_out)
        *graph_out = hStream->capture->graph;
    if (dependencies_out)
        *dependencies_out = hStream->frontier.items;
    if (edgeData_out)
        *edgeData_out = NULL;
    if (numDependencies_out)
        *numDependencies_out = hStream->frontier.count;
    return CUDA_SUCCESS;
}

API_EXPORT CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status,
                                              cuuint64_t *id, CUgraph *graph,
                                              const CUgraphNode **dependencies, size_t *count)
{
    return cuStreamGetCaptureInfo(stream, status, id, graph, dependencies, NULL, count);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    API_ENTER(NEED_INIT);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = caller.capture_mode;
    caller.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
