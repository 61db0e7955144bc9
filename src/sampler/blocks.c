#include "sampler/blocks.h"

#include "base/tables.h"
#include "sampler/layouts.h"
#include "sampler/uses.h"

#include <limits.h>

#define FILLINGS (1 << 18)
#define ROOMS 4096

/* Operands of one kind differ by less than this factor. */
#define LIKE_SIZES 2

static uint8_t fillings[FILLINGS / CHAR_BIT]; /* by kind, place and size */
static uint64_t newest, newest_before;        /* ids: in use, and so before this launch */

/* The least that a kind's operand at one place has had, up to the end of its block. */
static struct room {
    uint64_t word, bytes;
} rooms[ROOMS];

static uint64_t word_of(const struct use *use, size_t place)
{
    return hash_word(hash_word(0, use->subject), place);
}

static bool is_cached(const struct allocation *block)
{
    return !block->handle && !block->in_pool && block->bytes > SMALL_BLOCK;
}

static void note_room(const struct use *use, size_t place, const struct allocation *block)
{
    uint64_t word = word_of(use, place), bytes = block->address + block->bytes - use->address;
    struct room *room = &rooms[word % ROOMS];
    if (room->word != word || bytes < room->bytes)
        *room = (struct room){word, bytes};
}

/* Scratch that has moved into the block of a large output would otherwise hold all of it on the
 * card. Weights start their blocks, and one kind may serve a layer's and a far larger head. */
uint64_t blocks_most_bytes(const struct use *use, size_t place, const struct allocation *block)
{
    const struct room *room = &rooms[word_of(use, place) % ROOMS];
    if (room->word != word_of(use, place) || !is_cached(block) || use->address == block->address ||
        uses_is_arena(block) || subject_is_graph(use->subject))
        return UINT64_MAX;
    return MAX(MAX(LIKE_SIZES * room->bytes, LEAST_FITTED_BLOCK), use->stretch.bytes);
}

void blocks_begin_launch(void)
{
    newest_before = newest;
}

void blocks_note_copy(const struct allocation *block)
{
    newest = MAX(newest, block->id);
}

static bool may_fill(const struct use *use, const struct allocation *block)
{
    return use->address == block->address && is_cached(block) &&
           block->bytes >= LEAST_FITTED_BLOCK && !uses_is_arena(block) &&
           !subject_is_list(use->subject) && !subject_is_graph(use->subject);
}

/* The first launch to be given a block is that of the tensor which it was made for. In later laps
 * that tensor may get another block of the same size. */
void blocks_note_operand(struct use *use, size_t place)
{
    const struct allocation *block = index_find_pooled(use->address);
    if (!block)
        return;
    newest = MAX(newest, block->id);
    if (is_cached(block))
        note_room(use, place, block);
    if (!may_fill(use, block))
        return;
    size_t bit = hash_word(word_of(use, place), block->bytes) % FILLINGS;
    if (block->id > newest_before)
        setbit(fillings, bit);
    if (isset(fillings, bit))
        use->stretch.bytes = block->bytes;
}
