/*
 * The job's commands. Each takes whole numbers and prints the fields of one JSON object. Times that
 * it reports are in seconds.
 */
#ifndef BENCH_JOB_H
#define BENCH_JOB_H

#include "gpu.h"

/* Every command's work goes to this stream. */
extern CUstream job_stream;

void tensors_buffer(const uint64_t *arguments); /* TENSORS BYTES_EACH */
void tensors_free(const uint64_t *arguments);   /* FIRST COUNT */
void tensors_loop(const uint64_t *arguments);   /* FIRST COUNT MIN_STEPS MIN_MILLISECONDS */
void tensors_finish(const uint64_t *arguments);

void probe_device(const uint64_t *arguments);
void probe_link(const uint64_t *arguments);       /* BYTES */
void probe_allocation(const uint64_t *arguments); /* BYTES */

/* These two need the null driver, which alone has their kernels. */
void launches_hold(const uint64_t *arguments); /* ALLOCATIONS */

/* PARAMETER_BYTES THREADS MILLISECONDS RATE, where a RATE of 0 launches a second is flat out */
void launches_time(const uint64_t *arguments);

#endif
