#include "wall.h"

#include "api.h"
#include "ledger.h"
#include "report.h"
#include "settings.h"

#include <errno.h>
#include <time.h>

/* Work that was kept from the CPU may catch up by this much. */
#define CATCH_UP_SECONDS 5e-3

/* Any sleep takes longer than most calls do, so their leads are left to add up. */
#define SHORTEST_SLEEP 5e-4

static double present(void)
{
    static double reached;
    static int64_t looked_ns;
    int64_t now_ns = real_ns();
    double charged = MAX(totals.seconds, ledger_is_shared() ? ledger_others_time() : 0);
    reached = MIN(reached + 1e-9 * (double)(now_ns - looked_ns), charged + CATCH_UP_SECONDS);
    looked_ns = now_ns;
    return reached;
}

double wall_seconds_until(double time)
{
    double left = settings.real_time ? time - present() : 0;
    return left < SHORTEST_SLEEP ? 0 : left;
}

static _Thread_local int64_t arrived_ns;

void wall_arrive(void)
{
    arrived_ns = settings.real_time ? real_ns() : 0;
}

/* One that launches keeps its clock, or a slow CPU would show in model time. */
void wall_admit(void)
{
    if (!settings.real_time)
        return;
    double now = present() - 1e-9 * (double)(real_ns() - arrived_ns);
    if (!caller.has_launched)
        caller_catch_up(MIN(now, totals.seconds));
}

void wall_sleep(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (seconds > 0 && clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR)
        continue;
}
