/* Staging, on the submitting thread. That runs up to a thousand launches ahead of the GPU, so it
 * alone can put a move at the right place among them.
 *
 * A launch that needs a staged chunk is a cue. Under the mapped engine, a cue whose chunks are
 * off the card refills the whole window behind the gate. Under the managed one, every cue has the
 * courier send for what comes next. Either way the launch is right wherever its memory is. */
#ifndef VRAMPOOL_SAMPLER_STAGE_H
#define VRAMPOOL_SAMPLER_STAGE_H

#include "base/tables.h"
#include "sampler/layouts.h"
#include "sampler/script.h"

/* The devices that have a script. */
extern _Atomic device_set stage_devices;

static inline bool stage_is_on(void)
{
    return atomic_load_explicit(&stage_devices, memory_order_relaxed);
}

struct cue {
    struct device *device; /* null if the launch was none */
    struct context *context;
    uint64_t turn;
    CUevent start, end;
    CUevent settled; /* for which later launches should wait, or null */
};

/* Before a launch enters the gate. If it was a cue, stage_launched follows once it has left. */
struct cue stage_kernel(const struct kernel_call *call, CUstream stream);
struct cue stage_graph(CUgraphExec graph, CUstream stream);
void stage_launched(struct cue *cue, CUstream stream);

/* The rest is for the sampler's thread, which has entered the device. */

/* Takes over the script, which may be null, and frees the last one. */
void stage_set(struct device *device, struct script *script);

/* The same in place of one that is in force, when no other move is to be made. */
void stage_amend(struct device *device, struct script *script);
const struct script *stage_script(const struct device *device);

/* Restarts the wait for a cue, and the timing of a lap. */
void stage_set_cued(const struct device *device);

/* Before anything else moves the device's chunks. The next cue ends it. */
void stage_pause(struct device *device);

/* Adds those that were made to the counters, and returns their bytes. */
uint64_t stage_count_moves(const struct move *moves, size_t count, bool staged);

struct progress {
    uint64_t cued_at;        /* by the wall */
    bool failed;             /* it cost more than it saved, and has stopped */
    struct move_costs costs; /* of the last refill since the last call, if there was one */
    size_t moves;
    uint64_t bytes;
    double lap; /* the seconds of the last one that has ended since then, or 0 */
};

struct progress stage_progress(const struct device *device);

#endif
