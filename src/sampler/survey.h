/* A device's chunks and its loop, in the terms of policy/schedule.h. On the sampler's thread, which
 * stays in the device for as long as it keeps one. */
#ifndef VRAMPOOL_SAMPLER_SURVEY_H
#define VRAMPOOL_SAMPLER_SURVEY_H

#include "policy/schedule.h"
#include "sampler/script.h"
#include "sampler/trail.h"

/* What a cell stands for. */
struct site {
    struct range *range;
    uint64_t offset, end;
    uint32_t chunk, chunks;
    CUdeviceptr address; /* within its first chunk, if a stop uses it */
};

struct site survey_site(struct range *range, uint64_t offset, uint64_t end, CUdeviceptr address);

/* Among a survey's sites, the one that overlaps this, or null. It does not look into ranges. */
const struct site *survey_find(const struct site *sites, size_t count, const struct site *like);

struct survey {
    struct lap lap;
    const struct engine *engine; /* whose ranges the cells are of */
    uint64_t imagined_cell;      /* bytes, or 0 */
    struct site *sites;
    struct touch *touches;
    uint64_t from, to; /* the lap's places on the trail */
    uint32_t launches;
    uint32_t paced; /* of those, the ones among its stops */
    struct reach *reaches;
    size_t reach_count;
    uint32_t *sources; /* the reach of each touch */
    size_t touch_capacity;
    uint32_t stops, latest; /* the stop that was launched last */
    size_t rereadings;      /* operands that are reread or swept, launch by launch */
};

/* False if there is no loop. End it in either case. */
bool survey_take(struct survey *survey, struct device *device);

/* The same with cells of this size, as another card or engine would cut them, whatever the chunks
 * are now, and over a step of so many launches: see trail_lap. It is for a forecast, and can have
 * no script. */
bool survey_imagine(struct survey *survey, struct device *device, uint64_t cell_bytes,
                    uint32_t launches);

void survey_end(struct survey *survey);

/* Ends `to` first. Once the thread has left the device, a survey's ranges may be gone: it is then
 * good only for a script, and as the `earlier` one below. */
void survey_hand_over(struct survey *from, struct survey *to);

/* Whether it has much the same kinds of launch, on much the same addresses. */
bool survey_is_like(const struct survey *survey, const struct survey *earlier);

/* Makes resident what a schedule has left in place and is now reread, as when scratch has moved
 * onto it. A whole new schedule would move far more. */
void survey_mend(struct survey *survey);

/* Gives the cells the parts that their chunks have now. */
void survey_find_parts(struct survey *survey);

/* The same, but those that were in an earlier survey get the parts that they had there. No handle
 * then needs cutting. */
void survey_copy_parts(const struct survey *earlier, struct survey *survey);

/* A resident cell that the lap does not reach keeps its earlier passes, if heat has seen it used
 * since that time. */
void survey_keep_used(const struct survey *earlier, struct survey *survey, uint64_t since);

#endif
