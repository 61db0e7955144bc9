/* Enough JSON to check the log strictly and pick fields out of it, on machines with no library. */
#ifndef INTEGRATION_JSON_H
#define INTEGRATION_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* The text after the value and any space, or NULL if the value is malformed. */
const char *json_skip(const char *value);

/* These take a well-formed object. json_find() gives the member's value, or NULL. */
const char *json_find(const char *object, const char *key);
bool json_has_text(const char *object, const char *key, const char *text);

/* These fail the case unless they find unsigned integers. */
uint64_t json_integer(const char *object, const char *key);
uint64_t json_sum(const char *object);

#endif
