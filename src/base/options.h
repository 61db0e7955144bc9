/* The settings. One table gives each one's variable, flag, help and documentation. */
#ifndef VRAMPOOL_BASE_OPTIONS_H
#define VRAMPOOL_BASE_OPTIONS_H

#include "base/size.h"

#include <limits.h>
#include <stdbool.h>

enum engine_choice {
    ENGINE_MAPPED,
    ENGINE_OFF
};

enum policy_choice {
    POLICY_AUTO,
    POLICY_FIRST_FIT
};

enum refuse_choice {
    REFUSE_AUTO,
    REFUSE_NEVER
};

struct options {
    enum engine_choice engine;
    enum policy_choice policy;
    enum refuse_choice refuse;
    struct size host_budget; /* from VRAMPOOL_TIERS */
    struct size hbm;
    char log[PATH_MAX]; /* as typed, with %p and its kin; empty for none */
};

/* This process's settings, read from the environment at the first call. Null if a value is bad.
 * Bad values and unknown names get their message once. */
const struct options *options_get(void);

#endif
