/* How much of each card is in use, over all the processes of one simulated machine. */
#ifndef CUDASIM_LEDGER_H
#define CUDASIM_LEDGER_H

#include <stdbool.h>
#include <stdint.h>

/* How a process tells its children where its ledger is, when CUDASIM_MACHINE is not set. */
#define LEDGER_VARIABLE "CUDASIM_INHERITED_LEDGER"

bool ledger_join(void);
bool ledger_take(int device, uint64_t bytes);
void ledger_give(int device, uint64_t bytes);
uint64_t ledger_free_bytes(int device);

#endif
