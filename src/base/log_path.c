#include "base/log_path.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

bool log_path_is_valid(struct span pattern)
{
    for (size_t i = 0; i < pattern.length; i++)
        if (pattern.start[i] == '%' && (++i == pattern.length || !strchr("phe%", pattern.start[i])))
            return false;
    return true;
}

/* A name stays within one component of the path. */
static void add_name(const char *name, struct text *out)
{
    for (; *name; name++)
        text_append(out, *name == '/' ? "_" : name, 1);
}

static void add_field(char letter, const char *program, struct text *out)
{
    struct utsname machine;
    if (letter == 'p')
        text_format(out, "%d", (int)getpid());
    else if (letter == 'e')
        add_name(program, out);
    else if (letter == 'h' && uname(&machine) == 0)
        add_name(machine.nodename, out);
    else
        text_append(out, &letter, 1);
}

void log_path_expand(const char *pattern, const char *program, struct text *out)
{
    const char *home = secure_getenv("HOME");
    if (home && strncmp(pattern, "~/", 2) == 0) {
        text_add(out, home);
        pattern++;
    }
    for (; *pattern; pattern++) {
        if (*pattern == '%' && pattern[1])
            add_field(*++pattern, program, out);
        else
            text_append(out, pattern, 1);
    }
}
