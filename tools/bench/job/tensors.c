/* Tensors cut from buffers, and loops that read them. Every read goes into a checksum. */
#include "job.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_TENSORS = 4096,
    MAX_STEPS = 4096
};

static struct tensor {
    CUdeviceptr address; /* 0 once freed */
    CUdeviceptr buffer;
    size_t words;
    uint64_t reads;
} tensors[MAX_TENSORS];

static size_t tensor_count;

/* A running total for each tensor, so that bytes that end up in the wrong one are noticed. Each
 * starts at its own index, as `fill` leaves it. */
static CUdeviceptr totals;

static uint64_t seed_of(size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void check_range(size_t first, size_t count)
{
    CHECK_MSG(first <= tensor_count && count <= tensor_count - first, "there are only %zu tensors",
              tensor_count);
}

void tensors_buffer(const uint64_t *arguments)
{
    size_t count = arguments[0];
    size_t bytes = arguments[1];
    CHECK(count <= MAX_TENSORS - tensor_count && bytes % sizeof(uint64_t) == 0);
    if (!totals) {
        CU(cuMemAlloc(&totals, MAX_TENSORS * sizeof(uint64_t)));
        gpu_fill(totals, MAX_TENSORS, 0, job_stream);
    }
    CUdeviceptr buffer;
    CU(cuMemAlloc(&buffer, count * bytes));
    printf("\"first\": %zu", tensor_count);
    for (size_t i = 0; i < count; i++, tensor_count++) {
        struct tensor *tensor = &tensors[tensor_count];
        *tensor = (struct tensor){buffer + i * bytes, buffer, bytes / sizeof(uint64_t), 0};
        gpu_fill(tensor->address, tensor->words, seed_of(tensor_count), job_stream);
    }
    CU(cuStreamSynchronize(job_stream));
}

/* A buffer goes with its first tensor, so the range must hold whole buffers. */
static void free_range(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        if (tensors[i].address == tensors[i].buffer)
            CU(cuMemFree(tensors[i].buffer));
        tensors[i].address = 0;
    }
}

void tensors_free(const uint64_t *arguments)
{
    check_range(arguments[0], arguments[1]);
    free_range(arguments[0], arguments[1]);
}

static void read_range(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        if (!tensors[i].address)
            continue;
        gpu_sum(tensors[i].address, tensors[i].words, 1, totals + i * sizeof(uint64_t), job_stream);
        tensors[i].reads++;
    }
}

void tensors_loop(const uint64_t *arguments)
{
    check_range(arguments[0], arguments[1]);
    double end = test_wall_seconds() + (double)arguments[3] * 1e-3;
    struct job_laps laps = job_laps_start();
    while (laps.count < MAX_STEPS && (laps.count < arguments[2] || test_wall_seconds() < end)) {
        read_range(arguments[0], arguments[1]);
        job_laps_next(&laps);
    }
    job_laps_end(&laps);
}

/* Reads everything once more, since cold data may have moved, then checks it and starts afresh. */
void tensors_finish(const uint64_t *arguments)
{
    (void)arguments;
    static uint64_t actual[MAX_TENSORS];
    CHECK_MSG(tensor_count > 0, "there is nothing to check");
    read_range(0, tensor_count);
    CU(cuMemcpyDtoHAsync(actual, totals, sizeof actual, job_stream));
    gpu_fill(totals, MAX_TENSORS, 0, job_stream);
    CU(cuStreamSynchronize(job_stream));
    for (size_t i = 0; i < tensor_count; i++) {
        uint64_t wanted = i + tensors[i].reads * gpu_sum_of_fill(tensors[i].words, seed_of(i));
        CHECK_MSG(actual[i] == wanted,
                  "wrong answer: tensor %zu sums to %#" PRIx64 ", not %#" PRIx64, i, actual[i],
                  wanted);
    }
    printf("\"checked\": %zu", tensor_count);
    free_range(0, tensor_count);
    tensor_count = 0;
}
