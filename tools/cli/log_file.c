#include "log_file.h"

#include "environment.h"

#include "base/log_path.h"
#include "base/message.h"
#include "base/options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* These three return 0, or why not as an errno value. */

static int make_absolute(const char *pattern, struct text *out)
{
    if (pattern[0] != '/' && strncmp(pattern, "~/", 2) != 0) {
        char directory[PATH_MAX];
        if (!getcwd(directory, sizeof directory))
            return errno;
        for (const char *at = directory; *at; at++)
            text_format(out, *at == '%' ? "%%%c" : "%c", *at);
        text_add(out, "/");
    }
    text_add(out, pattern);
    return out->cut ? ENAMETOOLONG : 0;
}

/* By trial, as access(2) tells root yes in /proc, and under another name, as a second launcher's
 * job may open the real one meanwhile. */
static int can_create(const char *path)
{
    char *probe = format_string("%.*s.vrampool-XXXXXX", (int)(basename(path) - path), path);
    int fd = mkstemp(probe);
    int error = fd < 0 ? errno : 0;
    if (fd >= 0) {
        unlink(probe);
        close(fd);
    }
    free(probe);
    return error;
}

/* Without opening it, which would end the input of a FIFO's reader. */
static int can_write(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? can_create(path) : errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    return access(path, W_OK) == 0 ? 0 : errno;
}

bool log_file_prepare(const char *pattern, const char *program)
{
    char absolute_buffer[PATH_MAX], path_buffer[PATH_MAX];
    struct text absolute = text_in(absolute_buffer, sizeof absolute_buffer);
    struct text path = text_in(path_buffer, sizeof path_buffer);
    int error = make_absolute(pattern, &absolute);
    if (!error) {
        log_path_expand(absolute.start, basename(program), &path);
        error = path.cut ? ENAMETOOLONG : can_write(path.start);
    }
    if (error) {
        message("cannot write the log %.*s: %s", SPAN_ARGS(span_of(pattern)), strerror(error));
        return false;
    }
    environment_set(OPTION_PREFIX "LOG", absolute.start);
    return true;
}
