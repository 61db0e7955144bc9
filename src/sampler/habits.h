/* What each kind of launch has done when it was timed, with whatever pointers. The sampler's thread
 * alone writes this. */
#ifndef VRAMPOOL_SAMPLER_HABITS_H
#define VRAMPOOL_SAMPLER_HABITS_H

#include "policy/traffic.h"

/* Of an operand. The time spent on less is mostly latency. */
#define LEAST_REREAD_BYTES (1 << 20)

/* No schedule leaves so many in place on purpose. */
#define MISHAP_PASSES 4

/* Of its last timing. */
struct habit {
    uint64_t reach; /* UINT64_MAX if it got to the end of every operand */
    double passes;
    uint64_t largest; /* that it used of an operand */
    float seconds;
    bool tentative; /* that was its only one, and may include a fault */
};

enum clarity {
    TIMED_CLEAR,
    TIMED_DOUBTED, /* it may include a fault */
    TIMED_CROWDED  /* or a wait behind moves on the link */
};

/* Takes the operands as traffic.h leaves them. What `staging` leaves off the card was chosen for
 * being cheap, so it cannot show that a kind has stopped rereading: an audit does. */
void habits_note(uint64_t subject, const struct operand *operands, size_t count, double seconds,
                 enum clarity clarity, bool staging);

/* Of a launch that has staged chunks, less those operands and their time. Such timings can show
 * only that it rereads the rest more than was thought. */
void habits_note_staged(uint64_t subject, const struct operand *operands, size_t count,
                        double seconds);

/* Of one whose other operands were on the card. `one_pass` is over all of them, from there. */
void habits_note_on_card(uint64_t subject, double seconds, double one_pass);

/* Null if it has not been timed. */
const struct habit *habits_find(uint64_t subject);

/* The most of an operand that it has been seen to use. One kind may have several sizes. */
uint64_t habits_farthest(uint64_t subject);

/* Whether it has been seen to read something off the card clearly more than once. For any thread.
 */
bool habits_rereads(uint64_t subject);

/* Whether it sweeps a list of large tensors, as an optimizer does. A timing with several of them
 * off the card shows that, and so does a list that takes it many launches running. */
bool habits_sweeps(uint64_t subject);
void habits_note_run(uint64_t subject);

/* Of a launch with these operands all on the card: how much longer it took than its
 * kind can, if that is several times as long. Otherwise 0. */
double habits_delay(uint64_t subject, const struct operand *operands, size_t count, double seconds,
                    bool doubted);

/* How many times it reads a large operand at this place among its pointers, if that is off the
 * card. It is 1 unless it is clearly more. */
double habits_passes(uint64_t subject, size_t place);

/* Whether that comes of timings with such an operand off the card. */
bool habits_has_seen(uint64_t subject, size_t place);

/* How often a kind of launch has been found to reread, or to sweep. */
uint64_t habits_rereaders(void);

/* How many launches have been seen to reread off the card, though a schedule was in force. */
uint64_t habits_mishaps(void);

#endif
