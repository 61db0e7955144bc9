/* What the runner and the process of a case share. Suites use runner.h. */
#ifndef TEST_CASE_H
#define TEST_CASE_H

#include "runner.h"

#include <stdio.h>

enum {
    CASE_SKIPPED = 77 /* an exit status */
};

/* Files in the scratch directory. They carry verdicts from any process that a case starts. */
#define CASE_FIELDS "runner-fields"
#define CASE_FAILURES "runner-failures"

void case_enter(const struct test_case *test, const char *scratch);
char *case_join(const char *directory, const char *name);
void case_write_json_string(FILE *out, const char *text);

#endif
