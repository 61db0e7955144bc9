/*
 * The pieces of a job that overflows its card. Sizes are shares of `card`, which is small on the
 * simulator and a VRAMPOOL_HBM cap on a real GPU. Cases never assume when the library acts: they
 * give it a reason to, and wait for the log to say that it has.
 */
#ifndef INTEGRATION_JOB_H
#define INTEGRATION_JOB_H

#include "events.h"
#include "gpu.h"
#include "process.h"

/* For a case's env. On a real card, any simulator setting but LATE_WORK skips the case. */
#define CAPPED_CARD "CUDASIM_HBM=1G", "VRAMPOOL_HBM=64M"
#define LATE_WORK "CUDASIM_DELAY_US=200000" /* queued work stays queued unless waited for */
#define OLD_DRIVER "CUDASIM_DRIVER_VERSION=12040"
#define NO_HOST_HANDLES "CUDASIM_HOST_HANDLES=0"
#define REAL_TIME "CUDASIM_REAL_TIME=1"
#define MAPPED_ONLY "VRAMPOOL_ENGINE=mapped"

/* From the managed engine's message about a hot set that does not fit. */
#define TOO_HOT "larger than"

#define GRANULE (2 * MIB)

extern size_t card;
extern CUstream main_stream; /* non-blocking; the functions here use it unless they take one */

/* The suite's main and its prepare and verify functions. */
void job_detect_driver(void);
void job_prepare(void);

/* A value for LD_PRELOAD: these, and the simulator's UVM device if the case needs it. */
const char *job_preloads(const char *libraries);
void job_verify(void);

bool job_is_simulated(void);
bool job_is_managed(void); /* a case marked `managed` runs under that engine */
void job_needs_simulator(const char *why);

/* From the simulator's report, so for verify functions. */
uint64_t simulator_total(const char *name);

void job_open(void);
void job_adopt_context(void); /* after making a new or reset context current */
CUstream new_stream(void);
CUcontext new_context(CUdevice device);
CUdeviceptr host_word(void); /* zero, in mapped host memory */
void finish_work(void);
size_t free_bytes(void);

/* The driver's own function, behind the preload's back. */
#define NATIVE(function) ((__typeof__(&(function)))native_symbol(NAME_OF(function)))
#define NAME_OF(function) #function
void *native_symbol(const char *name);
size_t native_free_bytes(void);

/* How much of a range the driver itself says is in HBM. It does not say where managed
 * memory is, only where it was last sent. */
size_t native_in_hbm(CUdeviceptr at, size_t bytes);

/* Repeats the step until the condition holds, and fails the case if that takes very long. */
#define AWAIT(condition, step)                                                                     \
    for (double since = test_wall_seconds(); !(condition);                                         \
         check_patience(__FILE__, __LINE__, since, #condition))                                    \
    step
void check_patience(const char *file, int line, double since, const char *condition);

/* Before a short launch that must be timed. The library throws away a time if an idle GPU may have
 * waited for the call through much of it, and on a busy machine every call is that slow. */
void keep_busy(CUstream stream);

/* Word i holds seed + i, once the work queued so far has run. */
struct buffer {
    CUdeviceptr at;
    size_t bytes;
    uint64_t seed;
};

static inline size_t words_of(struct buffer buffer)
{
    return buffer.bytes / sizeof(uint64_t);
}

CUdeviceptr allocate(size_t bytes);
struct buffer buffer_new(size_t bytes);
struct buffer buffer_adopt(CUdeviceptr at, size_t bytes); /* fills it, and waits */
struct buffer buffer_part(struct buffer whole, size_t index, size_t parts);
void buffer_add(struct buffer *buffer, uint64_t value, CUstream stream);
void buffer_check(struct buffer buffer);
void buffer_retire(struct buffer buffer); /* checks, then frees */

/* Reads it with a kernel, checks the sum, and so heats it. */
void buffer_reread(struct buffer buffer, unsigned passes);
void buffer_sweep(struct buffer buffer);

/* By the log, for whole allocations. */
size_t in_hbm(struct buffer buffer);
size_t in_tier(struct buffer buffer, const char *tier);
bool is_resident(struct buffer buffer);
bool is_freed(CUdeviceptr at);

/* A buffer wholly off the card, and the ballast that keeps it off. */
struct overflow {
    struct buffer spilled, ballast;
};
struct overflow overflow_new(size_t bytes);
void overflow_retire(struct overflow overflow);

/* Returns the hot ballast that pushed the buffer off the card. */
struct buffer push_out(struct buffer buffer);
void pull_in(struct buffer buffer);                           /* by heat */
void let_return(struct buffer buffer, struct buffer ballast); /* by freeing the ballast */

/* To show that nothing happens: each lasts several times longer than the library takes to act. */
void heat_at_length(struct buffer buffer);
void idle_at_length(void);

/* Overflows the card, sees data move both ways, checks it and frees it. */
void run_small_job(void);

#endif
