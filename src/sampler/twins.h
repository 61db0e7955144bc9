/* A twin is a second executable of one of the program's graphs, with taps: nodes that copy a
 * kernel's operands as soon as it has run, before the graph writes over them. They copy to a tray
 * on the card, so that one launch of a twin is like another.
 *
 * A twin never changes. Its launcher and the sampler each hold it while they need it. */
#ifndef VRAMPOOL_SAMPLER_TWINS_H
#define VRAMPOOL_SAMPLER_TWINS_H

#include "driver/graph.h"
#include "sampler/looks.h"

#define TRAY_BYTES (1 * MIB)
#define MOST_SERIES 8

/* What a twin is to show. Only one for timing has events around its kernels. */
struct brief {
    enum purpose purpose;
    size_t count;
    struct item {
        struct kernel_site *site;
        CUfunction function;
        uint32_t every; /* so many of its launches, one is tapped, from the first on */
        struct wants wants;
    } of[MOST_SERIES];
};

struct tap {
    struct look look;
    size_t item, rank; /* among the item's taps */
    size_t offset;     /* in the tray */
    CUevent began, ended, copied;
    struct tap *prev, *next;
};

struct twin {
    CUgraphExec exec; /* null if nothing could be tapped */
    struct context *context;
    CUdeviceptr tray;
    struct brief brief;
    struct tap *taps;
    size_t tap_counts[MOST_SERIES];
    size_t node_count, copy_count, bytes;
    struct source *sources;
    atomic_uint holders;
};

/* What one launch of a twin owes the request of each item's site. Other taps are counts. */
struct tap_duty {
    uint32_t stage, launches, first;
    bool is_major;
};

/* In the current context. Null if that fails. Takes the index. */
struct twin *twin_new(const struct blueprint *blueprint, const struct brief *brief,
                      struct context *context, CUdeviceptr tray);

/* Before a free: the driver must not be given a graph that copies from what is gone. */
void twins_await_makings(void);

/* For its maker, who gives up the first hold. Accepts null. */
void twin_end(struct twin *twin);
void twin_drop(struct twin *twin);

/* The brief's count if it has none for the site. */
size_t brief_find(const struct brief *brief, const struct kernel_site *site);

/* Adds as much of the other as there is room for. */
void brief_merge(struct brief *brief, const struct brief *other);

bool twin_serves(const struct twin *twin, const struct brief *brief);

/* Whether all that its taps read is still there. The caller holds the index. */
bool twin_is_sound(const struct twin *twin);
bool twin_reads(const struct twin *twin, const struct allocation *allocation);

/* Before a glance: the echoes are of the operands as the replay finds them. */
CUresult twin_copy_echoes(const struct twin *twin, CUstream stream);

/* After a launch for timing has ended, with the contexts held: how long its taps held it up. */
CUresult twin_read_times(struct twin *twin, double *stalled);

/* Shows a look for each tap, from a copy of the tray. `whole` has what they have in common. */
void twin_show(const struct twin *twin, const struct tap_duty *duties, const struct look *whole,
               const char *data, void (*take)(const struct look *look));

#endif
