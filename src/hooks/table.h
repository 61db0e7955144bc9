/* The table of entry points, matched against the driver that the program has loaded. */
#ifndef VRAMPOOL_HOOKS_TABLE_H
#define VRAMPOOL_HOOKS_TABLE_H

#include "hooks/call.h"

/* Whether the name has the form of a driver entry point. */
static inline bool table_is_driver_name(const char *name)
{
    return name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

const struct entry *table_find(const char *name);
bool table_is_harmless(const char *name);

/* Looks the rows up in the driver, if it is loaded. This takes the loader's lock. */
void table_resolve(void);

/* The driver's function behind an entry, or null. */
entry_point table_known_real(const struct entry *entry);

/* What the program gets in place of an address that the driver gave for this name. */
void *table_substitute(void *address, const char *name);

#endif
