/* Checks copies and memsets as the driver does at the call, and turns them into work. */
#ifndef CUDASIM_TRANSFER_H
#define CUDASIM_TRANSFER_H

#include "work.h"

enum form {
    SYNC,
    ASYNC,
    BATCHED, /* by cuMemcpyBatchAsync */
};

CUresult transfer_plan_copy(const CUDA_MEMCPY3D *given, struct work *work);
CUresult transfer_plan_memset(const CUDA_MEMSET_NODE_PARAMS *given, struct work *work);

/* Whether the call that submits the work returns only when it is done. */
bool transfer_blocks(const struct work *work, enum form form);

/* Counts a violation where the real driver has been seen to crash, and returns an error. */
CUresult transfer_crash(const char *cause);

/* These also submit the work, and block where the driver would. */
CUresult transfer_copy(const CUDA_MEMCPY3D *given, enum form form, CUstream stream);
CUresult transfer_memset(const CUDA_MEMSET_NODE_PARAMS *given, enum form form, CUstream stream);

#endif
