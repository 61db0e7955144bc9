/* Entry points that we know neither as hooked nor as harmless. Any of them may submit work that the
 * gate would not hold, so the first call of one ends all moves. */
#ifndef VRAMPOOL_HOOKS_UNKNOWN_H
#define VRAMPOOL_HOOKS_UNKNOWN_H

/* A stand-in that does this and then jumps to the address, whatever the signature. */
void *unknown_trampoline(void *address, const char *name);

/* Tells the user, once. */
void unknown_report(const char *name);

#endif
