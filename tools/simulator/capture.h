/* Stream capture and its rules. A check that fails invalidates the captures that it offends, counts
 * a violation and returns the driver's error. */
#ifndef CUDASIM_CAPTURE_H
#define CUDASIM_CAPTURE_H

#include "queue.h"

/* For the calls that cuThreadExchangeStreamCaptureMode governs: allocations, frees, waits and
 * queries. The virtual memory calls are not among them. */
CUresult capture_check_unsafe(void);
/* For calls that wait for, or stand for, all of a context's work. */
CUresult capture_forbid_in(CUcontext context);
/* For any use of a stream: the legacy stream cannot be used while a blocking one captures. */
CUresult capture_check_legacy(CUstream stream);
/* For calls that cannot be captured. */
CUresult capture_forbid_on(CUstream stream);

/* Takes the work over. */
CUresult capture_add(CUstream stream, struct work work);

/* Where in a capture an event was recorded. */
struct capture_point {
    uint64_t capture_id; /* 0 if in none */
    struct nodes nodes;
};

void capture_point_clear(struct capture_point *point);
CUresult capture_record(CUstream stream, struct capture_point *point);
/* For cuStreamWaitEvent, when the stream or the event is in a capture. */
CUresult capture_join(CUstream stream, const struct capture_point *point);
/* For waits and queries on an event. */
CUresult capture_forbid_point(const struct capture_point *point);

/* Ends the captures that a dying stream or context takes part in. */
void capture_leave(CUstream stream);
void capture_abandon(CUcontext context);

#endif
