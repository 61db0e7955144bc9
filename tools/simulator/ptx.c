/* Reads kernels' names and parameter layouts from PTX, and nothing else of it. */
#include "module.h"

#include <ctype.h>

struct token {
    const char *text;
    size_t length;
};

static const char *skip_blanks(const char *at)
{
    for (;;) {
        at += strspn(at, " \t\r\n");
        if (strncmp(at, "//", 2) == 0) {
            at += strcspn(at, "\n");
        } else if (strncmp(at, "/*", 2) == 0) {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

static bool in_word(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%';
}

/* A word, a directive with its dot, or one other character. Empty at the end. */
static struct token next_token(const char **cursor)
{
    const char *start = skip_blanks(*cursor);
    const char *end = *start ? start + 1 : start;
    if (*start == '.' || in_word(*start))
        while (in_word(*end))
            end++;
    *cursor = end;
    return (struct token){start, (size_t)(end - start)};
}

static bool is(struct token token, const char *text)
{
    return token.length == strlen(text) && memcmp(token.text, text, token.length) == 0;
}

static uint32_t next_number(const char **cursor)
{
    return (uint32_t)strtoul(next_token(cursor).text, NULL, 0);
}

/* The size of .b8, .u32, .f64 and their like; otherwise 0. */
static uint32_t type_bytes(struct token token)
{
    bool type = token.length > 2 && token.text[0] == '.' && strchr("bsuf", token.text[1]);
    return type ? (uint32_t)strtoul(token.text + 2, NULL, 10) / 8 : 0;
}

/* Reads one declaration and what ends it. An .align after the type describes what a pointer points
 * to, and has no bearing on the layout. Returns whether another follows. */
static bool parse_parameter(const char **cursor, struct ptx_entry *entry)
{
    uint32_t element = 0;
    uint32_t elements = 1;
    uint32_t alignment = 1;
    struct token token;
    while ((token = next_token(cursor)).length && !is(token, ",") && !is(token, ")")) {
        if (is(token, ".align") && !element)
            alignment = next_number(cursor);
        else if (is(token, "["))
            elements = next_number(cursor);
        else if (!element)
            element = type_bytes(token);
    }
    if (element) {
        size_t i = entry->count++;
        entry->layout = checked(reallocarray(entry->layout, i + 1, sizeof *entry->layout));
        uint32_t end = i ? entry->layout[i - 1].offset + entry->layout[i - 1].size : 0;
        alignment = MAX(alignment, element);
        entry->layout[i] = (struct parameter){roundup(end, alignment), element * elements};
    }
    return is(token, ",");
}

bool ptx_next_entry(const char **cursor, struct ptx_entry *entry)
{
    struct token token;
    do
        token = next_token(cursor);
    while (token.length && !is(token, ".entry"));
    token = next_token(cursor);
    if (!token.length)
        return false;
    *entry = (struct ptx_entry){.name = checked(strndup(token.text, token.length))};
    if (is(next_token(cursor), "("))
        while (parse_parameter(cursor, entry))
            continue;
    return true;
}
