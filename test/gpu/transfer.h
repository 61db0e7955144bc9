/* Every way to copy or set memory, behind one call, and a check of what it did. */
#ifndef CONFORMANCE_TRANSFER_H
#define CONFORMANCE_TRANSFER_H

#include "region.h"

enum api {
    KERNEL_ADD,
    SET_8,
    SET_16,
    SET_32,
    SET_2D_8,
    SET_2D_16,
    SET_2D_32,
    TYPED, /* the first copy: HtoD, DtoH or DtoD, as a program that sees device memory would ask */
    INFERRED,
    TYPED_2D,
    UNIFIED_2D,
    UNALIGNED_2D,
    TYPED_3D,
    UNIFIED_3D,
    BATCH,
    BATCH_3D,
    PEER,
    PEER_3D,
    APIS
};

/* A copy's other end. A twin is a second region with the subject's layout. */
enum far_end {
    FAR_DEVICE,
    FAR_TWIN,
    FAR_PINNED,
    FAR_PAGEABLE,
    FAR_ENDS
};

struct form {
    enum api api;
    bool async;
    enum far_end far;
    bool outward; /* from the subject */
};

/* A transfer straddles a pivot at each end: the middle of a region, where two chunks meet. */
struct transfer {
    struct form form;
    CUdeviceptr subject, far;
    size_t bytes;
};

enum {
    TRANSFER_SIZES = 4
};
extern const size_t transfer_sizes[TRANSFER_SIZES];

bool form_exists(struct form form);
const char *form_name(struct form form); /* lasts until the next call */

CUdeviceptr transfer_pivot(const struct region *region);
CUdeviceptr transfer_far_pivot(enum far_end far); /* not for twins */

/* A failed capture leaves probe_stream usable. */
CUresult transfer_capture(const struct transfer *transfer, CUgraph *graph);

/*
 * Runs the transfer, or `replay` if that is not NULL, first on an idle stream and then behind a
 * kernel that is held back. Adds one word to the finding: ok, blocks (right, but the call waited
 * for the stream), wrong, misordered or error-CODE.
 */
void transfer_try(const struct transfer *transfer, CUgraphExec replay, struct finding *finding);

/* Whether every word of the finding is ok or blocks. */
bool transfer_was_right(const struct finding *finding);

#endif
