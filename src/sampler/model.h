/* What the sampler believes about each card: its rates, its clock and its chunks' heat. The
 * sampler's thread alone uses this, and holds the index or the device. */
#ifndef VRAMPOOL_SAMPLER_MODEL_H
#define VRAMPOOL_SAMPLER_MODEL_H

#include "heap/index.h"
#include "policy/heat.h"
#include "policy/planner.h"

struct model {
    struct rates rates;
    bool measured; /* the link's rate, by a move */
    struct pace pace;
    double unclocked_seconds;              /* of the work credited since the pace last advanced */
    float hottest_spilled;                 /* of the chunks credited since this was last cleared */
    double operand_bytes, operand_traffic; /* off the card, of recent launches */
};

/* Walks the parts of some bytes that lie in each chunk, and on through adjoining mappings. */
struct piece {
    const struct allocation *allocation;
    CUdeviceptr address, end;
    struct range *range;
    size_t chunk;
    uint64_t bytes;
};

struct piece piece_before(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes);
bool piece_next(struct piece *piece);

struct model *model_of(const struct device *device);

/* Null if memory is short. */
struct heat *model_heat(struct range *range);

/* A thread that is staging may be moving it, and a timing is then thrown away. */
static inline enum tier model_tier(const struct range *range, size_t chunk)
{
    return __atomic_load_n(&range->chunks[chunk].tier, __ATOMIC_RELAXED);
}

double model_read_rate(const struct range *range, size_t chunk);

/* The time to read these bytes of an allocation once, where they live now. Sets `spilled` if any of
 * them is off the card. */
double model_read_seconds(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes,
                          bool *spilled);

/* At which all that is off the card is read in place, whichever tiers it is in. */
double model_spilled_rate(struct device *device);

/* Whether any of them is in a chunk that comes and goes with staging. */
bool model_is_staged(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes);

enum user {
    BY_KERNEL,
    BY_COPY
};

/* Records that work made this many passes over them. Returns those that are off the card. */
uint64_t model_credit(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes,
                      double passes, enum user user);

/* Records that launches made this many passes each, over these spilled bytes in all. */
void model_note_operands(const struct device *device, double bytes, double passes);

/* The time that a loop of such launches would spend on what is spilled, with at least one pass. */
double model_spilled_lap(const struct device *device);

/* Takes back the heat that arguments have given the chunks which lie wholly in them. */
void model_forget(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes);

/* Records traffic whose heat is kept elsewhere, piece by piece. It starts as zero, and the second
 * ends it. */
struct spending {
    const struct range *range;
    size_t chunk;
    double bytes;
};

void model_spend(struct spending *spending, const struct piece *piece, float bytes, uint64_t now);
void model_settle(struct spending *spending);

/* Moves the card's clock on by the work credited. */
void model_advance(const struct device *device);

/* Returns whether the link turned out so different that earlier timings were misread. */
bool model_learn(const struct device *device, struct move_costs costs, size_t moves,
                 uint64_t bytes);

#endif
