/* What the launcher does about the placement log before the job starts. */
#ifndef VRAMPOOL_CLI_LOG_FILE_H
#define VRAMPOOL_CLI_LOG_FILE_H

#include <stdbool.h>

/* Exports the pattern in a form that survives a change of directory. False, with a message, if
 * `program` could not write the log. It leaves no file, as the job may never use CUDA. */
bool log_file_prepare(const char *pattern, const char *program);

#endif
