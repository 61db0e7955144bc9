#include "json.h"

#include "runner.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *skip_space(const char *at)
{
    return at + strspn(at, " \t\r\n");
}

static const char *skip_digits(const char *at)
{
    return isdigit((unsigned char)*at) ? at + strspn(at, "0123456789") : NULL;
}

static const char *skip_number(const char *at)
{
    at += *at == '-';
    at = *at == '0' ? at + 1 : skip_digits(at);
    if (at && *at == '.')
        at = skip_digits(at + 1);
    if (at && (*at == 'e' || *at == 'E'))
        at = skip_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static const char *skip_escape(const char *at)
{
    if (*at == 'u')
        return strspn(at + 1, "0123456789abcdefABCDEF") >= 4 ? at + 5 : NULL;
    return *at && strchr("\"\\/bfnrt", *at) ? at + 1 : NULL;
}

static const char *skip_string(const char *at)
{
    if (*at++ != '"')
        return NULL;
    while (at && *at != '"') {
        if ((unsigned char)*at < ' ')
            return NULL;
        at = *at == '\\' ? skip_escape(at + 1) : at + 1;
    }
    return at ? at + 1 : NULL;
}

/* From a member's name to its value. */
static const char *skip_key(const char *at)
{
    at = skip_string(at);
    at = at ? skip_space(at) : NULL;
    return at && *at == ':' ? skip_space(at + 1) : NULL;
}

static const char *skip_list(const char *at, char close) /* NOLINT(misc-no-recursion) */
{
    at = skip_space(at + 1);
    if (*at == close)
        return at + 1;
    for (;;) {
        at = close == '}' ? skip_key(at) : at;
        at = at ? json_skip(at) : NULL;
        if (!at || *at != ',')
            return at && *at == close ? at + 1 : NULL;
        at = skip_space(at + 1);
    }
}

static const char *skip_word(const char *at)
{
    static const char *const words[] = {"true", "false", "null"};
    for (size_t i = 0; i < TEST_COUNT(words); i++)
        if (strncmp(at, words[i], strlen(words[i])) == 0)
            return at + strlen(words[i]);
    return NULL;
}

const char *json_skip(const char *value) /* NOLINT(misc-no-recursion) */
{
    const char *end;
    if (*value == '{' || *value == '[')
        end = skip_list(value, *value == '{' ? '}' : ']');
    else if (*value == '"')
        end = skip_string(value);
    else if (isalpha((unsigned char)*value))
        end = skip_word(value);
    else
        end = skip_number(value);
    return end ? skip_space(end) : NULL;
}

/* From an object's opening brace, or the text after one of its values, to the next name. */
static const char *next_member(const char *at)
{
    if (*at == '}')
        return NULL;
    at = skip_space(at + 1);
    return *at == '"' ? at : NULL;
}

static const char *member_after(const char *member)
{
    return next_member(json_skip(skip_key(member)));
}

static bool is_text(const char *value, const char *text)
{
    size_t length = strlen(text);
    return *value == '"' && strncmp(value + 1, text, length) == 0 && value[length + 1] == '"';
}

const char *json_find(const char *object, const char *key)
{
    for (const char *member = next_member(object); member; member = member_after(member))
        if (is_text(member, key))
            return skip_key(member);
    return NULL;
}

bool json_has_text(const char *object, const char *key, const char *text)
{
    const char *value = json_find(object, key);
    return value && is_text(value, text);
}

static uint64_t to_integer(const char *value)
{
    CHECK_MSG(skip_digits(value) && skip_digits(value) == skip_number(value),
              "not an unsigned integer: %.40s", value);
    return strtoull(value, NULL, 10);
}

uint64_t json_integer(const char *object, const char *key)
{
    const char *value = json_find(object, key);
    CHECK_MSG(value, "no \"%s\" in %s", key, object);
    return to_integer(value);
}

uint64_t json_sum(const char *object)
{
    uint64_t sum = 0;
    for (const char *member = next_member(object); member; member = member_after(member))
        sum += to_integer(skip_key(member));
    return sum;
}
