/* The log's `sample` lines. On the sampler's thread, which holds no lock. */
#ifndef VRAMPOOL_SAMPLER_SAMPLES_H
#define VRAMPOOL_SAMPLER_SAMPLES_H

#include <stdint.h>

/* After each round. Writes one if a log is open, something is spilled and it is time. */
void samples_tend(void);

/* The thread's time that their forecasts have taken. Those keep a pace of their own. */
uint64_t samples_outlook_time(void);

#endif
