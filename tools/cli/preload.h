/* Finding our libraries, and having the dynamic loader put them into the job. */
#ifndef VRAMPOOL_CLI_PRELOAD_H
#define VRAMPOOL_CLI_PRELOAD_H

#include <stdbool.h>

/* Sets the loader's variables. False, with a message, if the loader would not load them all. */
bool preload_arrange(bool simulate);

#endif
