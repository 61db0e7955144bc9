/* What blocks say of their operands' sizes. A caching allocator makes a large block for one tensor
 * and cuts it up later for smaller ones, whose pointers then seem to end the large one. The
 * sampler's thread alone uses this, and holds the index. */
#ifndef VRAMPOOL_SAMPLER_BLOCKS_H
#define VRAMPOOL_SAMPLER_BLOCKS_H

#include "heap/index.h"

struct use;

/* Smaller blocks are of one size whatever they hold. */
#define LEAST_FITTED_BLOCK (21 << 20)

/* Before each launch's operands. */
void blocks_begin_launch(void);

/* Of an operand that its kind has not been given before. Stretches it, if it fills its block. */
void blocks_note_operand(struct use *use, size_t place);

/* The most that an operand of a kind that rereads can be, though no pointer follows it. UINT64_MAX
 * if nothing is known. */
uint64_t blocks_most_bytes(const struct use *use, size_t place, const struct allocation *block);

/* Of a copy's target. */
void blocks_note_copy(const struct allocation *block);

#endif
