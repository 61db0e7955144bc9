/* Waiting for the work that contexts have been given, by polling events, so that a wait can be
 * abandoned. Callers are in relaxed capture mode. */
#ifndef VRAMPOOL_DRIVER_DRAIN_H
#define VRAMPOOL_DRIVER_DRAIN_H

#include "driver/context.h"

struct drain {
    struct drain_mark *marks;
};

/* Marks all that every context has been given so far. This would ruin an open capture: the caller
 * keeps them out. Whatever it returns, end the drain. */
CUresult drain_begin(struct drain *drain);

/* Waits for the marks on these devices. CUDA_ERROR_NOT_READY at the deadline. */
CUresult drain_wait(struct drain *drain, device_set devices, uint64_t deadline);

void drain_end(struct drain *drain);

/* A driver before 12.5 cannot mark a whole context. The legacy stream's mark covers every blocking
 * stream, and the others must be reported here. Returns false if one could not be recorded. */
bool drain_needs_streams(void);
bool drain_watch_stream(struct context *context, CUstream stream);

/* Before the stream is destroyed, since its work goes on. */
bool drain_retire_stream(CUstream stream);

void drain_forget_streams(struct context *context);

#endif
