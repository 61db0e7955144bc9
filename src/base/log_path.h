/* The pattern in VRAMPOOL_LOG. */
#ifndef VRAMPOOL_BASE_LOG_PATH_H
#define VRAMPOOL_BASE_LOG_PATH_H

#include "base/span.h"
#include "base/text.h"

/* False if a % starts none of %p, %h, %e and %%. */
bool log_path_is_valid(struct span pattern);

/* The file's name for this process, with `program` for %e. A leading ~/ is the home directory, as
 * shells leave that alone in --log=~/file. */
void log_path_expand(const char *pattern, const char *program, struct text *out);

#endif
