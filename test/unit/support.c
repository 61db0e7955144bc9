#include "support.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[] = "/tmp/vrampool-unit-XXXXXX";
static int real_stderr;

void scratch_enter(void)
{
    cr_assert(mkdtemp(scratch) && chdir(scratch) == 0);
    real_stderr = dup(STDERR_FILENO);
    int kept = memfd_create("stderr", 0);
    cr_assert(fcntl(kept, F_SETFL, O_APPEND) == 0 && dup2(kept, STDERR_FILENO) >= 0);
    close(kept);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void scratch_leave(void)
{
    dup2(real_stderr, STDERR_FILENO);
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *stderr_take(void)
{
    static char text[1 << 16];
    ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    cr_assert(length >= 0 && ftruncate(STDERR_FILENO, 0) == 0);
    text[length < 0 ? 0 : length] = '\0';
    return text;
}

const char *file_read(const char *path)
{
    static char *text;
    static size_t capacity;
    FILE *file = fopen(path, "r");
    cr_assert(file, "cannot open %s", path);
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    fclose(file);
    return length < 0 ? "" : text;
}

void file_write(const char *path, const char *format, ...)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        char *directory = strndup(path, (size_t)(slash - path));
        mkdir(directory, 0777);
        free(directory);
    }
    FILE *file = fopen(path, "w");
    cr_assert(file, "cannot create %s", path);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

unsigned count_lines(const char *text)
{
    unsigned count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

uint64_t random_next(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ *state >> 32;
}
