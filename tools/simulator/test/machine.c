#include "support.h"

#include <criterion/redirect.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Criterion's assertions do not work in a child, so it answers with its exit status. */
static void expect_success(pid_t child)
{
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}

static CUdeviceptr allocate_in_child(size_t bytes)
{
    CUdeviceptr address;
    if (cuInit(0) || cuCtxCreate(&context, NULL, 0, 0) || cuMemAlloc(&address, bytes))
        _exit(1);
    return address;
}

Test(machine, a_killed_process_gives_its_memory_back)
{
    pid_t child = fork();
    if (child == 0) {
        allocate_in_child(256 * MIB);
        raise(SIGSTOP);
        _exit(1);
    }
    int status;
    waitpid(child, &status, WUNTRACED);
    open_card();
    size_t while_alive = free_bytes();
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    cr_assert_eq(while_alive, GIB - 256 * MIB);
    cr_assert_eq(free_bytes(), GIB);
}

Test(machine, small_allocations_share_a_block)
{
    open_card();
    CUdeviceptr first = allocate(MIB);
    CUdeviceptr second = allocate(100);
    OK(cuMemFree(first));
    cr_assert_eq(free_bytes(), GIB - CHUNK);
    OK(cuMemFreeAsync(second, stream));
    cr_assert_eq(free_bytes(), GIB - CHUNK);
    OK(cuStreamSynchronize(stream));
    cr_assert_eq(free_bytes(), GIB);
}

Test(machine, a_child_forked_after_initialisation_has_no_driver)
{
    open_card();
    pid_t child = fork();
    if (child == 0)
        _exit(cuInit(0) != CUDA_ERROR_NOT_INITIALIZED ||
              cuCtxSynchronize() != CUDA_ERROR_NOT_INITIALIZED);
    expect_success(child);
}

/* Copies 1000 bytes to the card, and then breaks a rule of capture. */
static int misbehave(void)
{
    static char bytes[1000];
    return cuMemcpyHtoD(allocate_in_child(MIB), bytes, sizeof bytes) || cuCtxSynchronize() ||
           cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_RELAXED) ||
           cuCtxSynchronize() != CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static void read_report(int fd, const char *path, char report[1024])
{
    cr_assert_gt(read(fd, report, 1023), 0);
    unlink(path);
}

/* Three blocks through a card of two, and then the last page back to the CPU. */
static int page(void)
{
    CUdeviceptr address;
    allocate_in_child(MIB);
    if (cuMemAllocManaged(&address, 3 * CHUNK, CU_MEM_ATTACH_GLOBAL) ||
        cuMemsetD8(address, 1, 3 * CHUNK))
        return 1;
    return *(char *)(uintptr_t)(address + 3 * CHUNK - 1) != 1;
}

Test(machine, a_report_counts_faults_and_migrations)
{
    char path[] = "/tmp/cudasim-report-XXXXXX";
    int fd = mkstemp(path);
    setenv("CUDASIM_REPORT", path, 1);
    setenv("CUDASIM_HBM", "6M", 1);
    pid_t child = fork();
    if (child == 0)
        exit(page());
    expect_success(child);
    char report[1024] = "";
    read_report(fd, path, report);
    cr_assert(strstr(report, "\"host_link_bytes_out\": 4194304,"), "%s", report);
    cr_assert(strstr(report, "\"migrated_bytes_out\": 4194304, \"evicted_bytes\": 2097152, "
                             "\"faults\": 96, \"fault_batches\": 1, \"cpu_faults\": 1,"),
              "%s", report);
}

Test(machine, a_report_replaces_that_of_another_run, .init = cr_redirect_stderr)
{
    char path[] = "/tmp/cudasim-report-XXXXXX";
    int fd = mkstemp(path);
    setenv("CUDASIM_REPORT", path, 1);
    for (int run = 0; run < 2; run++) {
        pid_t child = fork();
        if (child == 0)
            exit(misbehave());
        expect_success(child);
    }
    char report[1024] = "";
    read_report(fd, path, report);
    cr_assert(strstr(report, "\"host_link_bytes_in\": 1000,"), "%s", report);
    cr_assert(strstr(report, "\"violations\": 1}"), "%s", report);
}
