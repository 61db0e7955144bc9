/* The stand-in for /dev/nvidia-uvm-tools. It answers libc's file calls for that device, if the
 * simulator is the driver. All others go straight to the kernel: looking up libc's own would call
 * dlsym, which a preload may hook, from inside that preload's open(). */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include "../uvm/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FIRST_REQUEST = 56,
    LAST_REQUEST = 77
};

/* Set once the program has shown an interest in UVM. */
static const struct uvm_device *_Atomic device;

static const struct uvm_device *find_device(void)
{
    void *driver = device ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (driver)
        device = dlsym(driver, UVM_DEVICE_SYMBOL);
    return device;
}

static int as_libc_result(int result)
{
    if (result >= 0)
        return result;
    errno = -result;
    return -1;
}

static int open_at(int directory, const char *path, int flags, va_list *rest)
{
    if (strcmp(path, "/dev/nvidia-uvm-tools") == 0 && find_device())
        return as_libc_result(device->open_tools(flags));
    int mode = ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) ? va_arg(*rest, int) : 0;
    return (int)syscall(SYS_openat, directory, path, flags, mode);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names
int openat(int directory, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(directory, path, flags, &rest);
    va_end(rest);
    return fd;
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(AT_FDCWD, path, flags, &rest);
    va_end(rest);
    return fd;
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
int openat64(int directory, const char *path, int flags, ...) __attribute__((alias("openat")));

int close(int fd)
{
    if (device)
        device->closing(fd);
    return (int)syscall(SYS_close, fd);
}

int ioctl(int fd, unsigned long number, ...)
{
    va_list rest;
    va_start(rest, number);
    void *parameters = va_arg(rest, void *);
    va_end(rest);
    int result = NOT_A_UVM_FILE;
    if (device || (number >= FIRST_REQUEST && number <= LAST_REQUEST && find_device()))
        result = device->request(fd, number, parameters);
    return result == NOT_A_UVM_FILE ? (int)syscall(SYS_ioctl, fd, number, parameters)
                                    : as_libc_result(result);
}

/* Gives the simulator's memfds the names of the devices that they stand for. */
ssize_t readlinkat(int directory, const char *path, char *target, size_t size)
{
    static const char memfd[] = "/memfd:" UVM_FILE_NAME;
    char name[64] = "";
    if (syscall(SYS_readlinkat, directory, path, name, sizeof name - 1) < 0 ||
        strncmp(name, memfd, strlen(memfd)) != 0)
        return syscall(SYS_readlinkat, directory, path, target, size);
    const char *node = strstr(name, "-tools") ? "/dev/nvidia-uvm-tools" : "/dev/nvidia-uvm";
    size_t bytes = strnlen(node, size);
    memcpy(target, node, bytes);
    return (ssize_t)bytes;
}

ssize_t readlink(const char *path, char *target, size_t size)
{
    return readlinkat(AT_FDCWD, path, target, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
