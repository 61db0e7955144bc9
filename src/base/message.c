#include "base/message.h"

#include "base/output.h"
#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum {
    LONGEST_MESSAGE = 1024
};

/* Messages quote the user's text, which must not start a new line or steer the terminal. */
static void add_printable(struct text *line, const char *raw)
{
    for (; *raw; raw++) {
        unsigned char byte = (unsigned char)*raw;
        if (byte < ' ' || byte == 0x7f)
            text_format(line, "\\x%02x", byte);
        else
            text_append(line, raw, 1);
    }
}

void message(const char *format, ...)
{
    int error = errno;
    char raw[LONGEST_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    char buffer[LONGEST_MESSAGE];
    struct text line = text_in(buffer, sizeof buffer);
    text_add(&line, "vrampool: ");
    add_printable(&line, raw);
    buffer[line.length] = '\n';
    output_write(STDERR_FILENO, buffer, line.length + 1);
    errno = error;
}
