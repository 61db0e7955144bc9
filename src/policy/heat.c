#include "policy/heat.h"

#include <sys/param.h>

/* A promotion has paid if it saved this many times its cost. */
#define PAID 32
#define REGRET_STEP 0.125
#define MOST_DOUBLINGS 16

#define DOUBT_PER_CARD 4
#define MOST_DOUBT 6
#define DOUBT_FADING 0.004

static double faded(const struct heat *heat, uint32_t epoch)
{
    static const double left[HEAT_MEMORY + 1] = {1, 0.8409, 0.7071, 0.5946, 0.5};
    uint32_t idle = (epoch - heat->epoch) % HEAT_EPOCHS;
    return idle <= HEAT_MEMORY ? heat->passes * left[idle] : 0;
}

void heat_add(struct heat *heat, uint32_t epoch, double passes)
{
    heat->passes = (float)(faded(heat, epoch) + passes);
    heat->earned += (float)passes;
    heat->epoch = epoch % HEAT_EPOCHS;
}

double heat_now(const struct heat *heat, uint32_t epoch)
{
    return faded(heat, epoch);
}

void pace_advance(struct pace *pace, double seconds, double sweep_seconds)
{
    /* Work is reported in lumps. One lump may not age what it has itself just used into the cold.
     */
    double epochs = seconds / (sweep_seconds * (1U << pace->doublings));
    pace->progress += MIN(epochs, HEAT_MEMORY / 2.0);
    uint32_t whole = (uint32_t)pace->progress;
    pace->epoch += whole;
    pace->doubt *= 1 - DOUBT_FADING * whole;
    pace->progress -= whole;
}

void heat_promoted(struct heat *heat)
{
    heat->promoted = true;
    heat->covers = false;
    heat->earned = 0;
}

void heat_demoted(struct heat *heat, struct pace *pace, double share, double cost)
{
    if (faded(heat, pace->epoch) > cost)
        pace->doubt = MIN(pace->doubt + DOUBT_PER_CARD * share, MOST_DOUBT);
    if (!heat->promoted)
        return;
    heat->promoted = false;
    pace->regret += heat->earned < PAID * cost ? share : -share;
    if (pace->regret >= REGRET_STEP)
        pace->doublings += pace->doublings < MOST_DOUBLINGS;
    else if (pace->regret <= -REGRET_STEP)
        pace->doublings -= pace->doublings > 0;
    else
        return;
    pace->regret = 0;
}
