/* The recent launches in their order, from which the loop is learnt. The sampler's thread alone
 * uses this. */
#ifndef VRAMPOOL_SAMPLER_TRAIL_H
#define VRAMPOOL_SAMPLER_TRAIL_H

#include "sampler/uses.h"

/* Each launch is announced, and then its operands follow. */
void trail_launch(uint64_t subject);
void trail_operand(struct use *use, size_t place, uint32_t launches);

/* Launches have gone unreported just before the next. */
void trail_note_gap(void);
bool trail_has_gap_since(uint64_t place);

void trail_clear(void);

/* The place that the loop has got to. */
uint64_t trail_end(void);

/* What one launch did with one pointer. */
struct reach {
    CUdeviceptr address;
    uint64_t bytes;
    double passes;
    bool cue; /* it can be staged for */
    uint64_t subject;
    bool rereads, swept;
    bool earlier;    /* it is of an earlier lap, and so comes last */
    uint8_t place;   /* among the launch's pointers */
    uint64_t at;     /* on the trail, which counts operands from the start of the process */
    uint32_t launch; /* the same for a launch's other operands */
};

/* The last lap of the device's loop, for the caller to free, or null if there is none. The loop is
 * that of the launches which reread or sweep a list, so any number of others may fall between its
 * laps. With `launches` that is not 0, the lap is of so many if the trail has them, as a whole step
 * that has an inner loop. The caller holds the index. */
struct reach *trail_lap(const struct device *device, uint32_t launches, size_t *count);

/* Whether the lap between these places has many kinds or pointers that the last ones had not. */
bool trail_is_erratic(uint64_t from, uint64_t to);

#endif
