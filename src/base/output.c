#include "base/output.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void discard_signal(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigtimedwait(&only, NULL, &(struct timespec){0});
}

ssize_t output_write(int fd, const void *bytes, size_t count)
{
    /* On Linux sigprocmask acts on one thread, and unlike pthread_sigmask it is in every glibc. */
    sigset_t fatal, before;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &fatal, &before);

    ssize_t written;
    do
        written = syscall(SYS_write, fd, bytes, count);
    while (written < 0 && errno == EINTR);

    int error = errno;
    if (written < 0 && (error == EPIPE || error == EFBIG))
        discard_signal(error == EPIPE ? SIGPIPE : SIGXFSZ);
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return written;
}
