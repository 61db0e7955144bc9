/* How much each chunk is used. Pure: no CUDA, clock or lock.
 *
 * Heat is counted in passes: one pass is every byte of the chunk read or written once. A pass over
 * a chunk in HBM saves the same time per byte whichever chunk it is, so heat ranks chunks by time
 * saved per byte. It fades by epochs, which are spans of GPU time. */
#ifndef VRAMPOOL_POLICY_HEAT_H
#define VRAMPOOL_POLICY_HEAT_H

#include <stdbool.h>
#include <stdint.h>

/* Heat halves in this many epochs, and a chunk left alone for longer is cold. */
#define HEAT_MEMORY 4

/* A chunk's record counts them round. */
#define HEAT_EPOCHS (1U << 28)

struct heat {
    float passes;
    float earned; /* since it was promoted */
    float lately; /* passes for the log's samples, which fade it by steps */
    uint32_t epoch : 28;
    bool launched : 1; /* the caller's: a kernel has been seen to use it */
    bool promoted : 1;
    bool covers : 1;  /* it was sent out for idling.h, so it is not called back for that */
    bool staged : 1;  /* the caller's */
    uint64_t used_at; /* the caller's: when it was last credited or promoted, by the wall */
};

void heat_add(struct heat *heat, uint32_t epoch, double passes);
double heat_now(const struct heat *heat, uint32_t epoch);

/* The epochs. One lasts as long as reading the whole heap over the link, times a stretch. A loop
 * that is longer than the memory makes chunks look cold just before their turn, so promotions that
 * do not pay lengthen it until the moves stop, and those that do shorten it again. */
struct pace {
    uint32_t epoch;
    double progress; /* through this epoch, from 0 to 1 */
    unsigned doublings;
    double regret; /* in cards' worth of chunks */

    /* Grows as chunks in use are displaced, and fades slowly. Estimates differ with placement, and
     * this stops a steady job from chasing the differences. */
    double doubt;
};

void pace_advance(struct pace *pace, double seconds, double sweep_seconds);

void heat_promoted(struct heat *heat);

/* `share` is the chunk's size over the card's, and `cost` that of a move in passes. */
void heat_demoted(struct heat *heat, struct pace *pace, double share, double cost);

#endif
