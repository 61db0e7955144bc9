/* CUDASIM_REAL_TIME: nothing happens sooner by the wall than it would on a card.
 *
 * The wall's place in model time moves at the wall's rate, and stops when it has passed all that
 * has been charged. So real waiting still adds nothing to the model clock. */
#ifndef CUDASIM_WALL_H
#define CUDASIM_WALL_H

#include <stdbool.h>

/* How long it will be before the wall gets to that model time. Always 0 without the setting. */
double wall_seconds_until(double time);

static inline bool wall_has_reached(double time)
{
    return wall_seconds_until(time) == 0;
}

/* Before the lock: notes when the call was made. */
void wall_arrive(void);

/* Brings the clock of a thread that only watches the job to that time. Its wait for the lock is
 * none of its doing: the simulator holds that while it works out another thread's bytes. */
void wall_admit(void);

/* Without the lock. */
void wall_sleep(double seconds);

#endif
