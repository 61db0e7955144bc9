#include "policy/contest.h"

#include <sys/param.h>

/* A challenger must promise to save the first share of a lap, and loses if it costs the second. */
#define BETTER 0.04
#define WORSE 0.06

/* After a challenger that was no better, a promise or the job's lap must change by this share for
 * another try. */
#define NEWS 0.125

/* While a loop is being learnt, so many schedules need not wait for the last one to be measured.
 * Later ones do, unless they promise to save this share. */
#define MOST_HASTY 4
#define FAR_BETTER 0.5

/* A loop is taken to go on for this many laps. Once its schedule has settled that is the second
 * number and as many as it has lasted, so that a saving which was just too small stays so. */
#define FIRST_LAPS_AHEAD 48
#define LAPS_AHEAD 12

/* A saving that is no news must also repay within this many times as long as the schedule has
 * lasted. Only a new one is touched up sooner, if that takes less than a lap. */
#define LIFETIMES_AHEAD 3

/* A caching allocator goes on moving its scratch about for so many laps of training. */
#define RESTLESS_LAPS 4

/* A schedule's first lap includes the moves that set it up. */
static bool is_measured(const struct entrant *entrant)
{
    return entrant->count > 1;
}

static double lap_before(const struct entrant *entrant, unsigned back)
{
    return entrant->laps[(entrant->count - 1 - back) % CONTEST_MOST_LAPS];
}

static double latest(const struct entrant *entrant)
{
    return lap_before(entrant, 0);
}

static double fastest(const struct entrant *entrant, unsigned laps)
{
    double found = latest(entrant);
    for (unsigned i = 1; i < MIN(entrant->count, laps); i++)
        found = MIN(found, lap_before(entrant, i));
    return found;
}

/* Of so many of the last laps, the mean of all but the fastest and the slowest. */
static double usual(const struct entrant *entrant, unsigned laps)
{
    double sum = 0, slowest = 0;
    laps = MIN(laps, entrant->count);
    if (laps < CONTEST_LAPS)
        return fastest(entrant, laps);
    for (unsigned i = 0; i < laps; i++) {
        sum += lap_before(entrant, i);
        slowest = MAX(slowest, lap_before(entrant, i));
    }
    return (sum - slowest - fastest(entrant, laps)) / (laps - 2);
}

static double typical(const struct entrant *entrant)
{
    return usual(entrant, CONTEST_LAPS);
}

/* A few laps settle a clear case. Where laps differ among themselves, the best of a slower schedule
 * may match the other's worst, so what looks like a draw goes on. */
static void judge(struct contest *contest)
{
    const struct entrant *present = &contest->present;
    bool is_last = present->count >= CONTEST_MOST_LAPS;
    unsigned laps = is_last ? CONTEST_MOST_LAPS : CONTEST_LAPS;
    double bar = usual(&contest->champion, laps), lap = usual(present, laps);
    bool is_better = lap <= (1 - BETTER) * bar;
    contest->is_lost = (is_last ? lap : fastest(present, laps)) > (1 + WORSE) * bar;
    if (!is_better) {
        contest->barred = present->promised;
        contest->barred_while = (1 + NEWS) * typical(&contest->champion);
    }
    if (is_better || (is_last && !contest->is_lost))
        contest->champion.count = 0;
}

void contest_time(struct contest *contest, double seconds)
{
    struct entrant *present = &contest->present;
    present->laps[present->count++ % CONTEST_MOST_LAPS] = seconds;
    if (contest->champion.count && !contest->is_lost &&
        (present->count == CONTEST_LAPS || present->count == CONTEST_MOST_LAPS))
        judge(contest);
}

bool contest_bars(const struct contest *contest, double promised)
{
    const struct entrant *present = &contest->present;
    bool has_slowed = is_measured(present) && typical(present) > contest->barred_while;
    return contest->barred > 0 && !has_slowed && promised > (1 - NEWS) * contest->barred;
}

/* If the present one has beaten its own promise, another is likely to by as much. */
bool contest_admits(const struct contest *contest, double promised)
{
    const struct entrant *present = &contest->present;
    bool may_hurry = contest->hasty < MOST_HASTY;
    if (contest_bars(contest, promised))
        return false;
    if (!present->count)
        return may_hurry;
    double saving = present->count < CONTEST_LAPS && !may_hurry ? FAR_BETTER : BETTER;
    return promised * MIN(latest(present) / present->promised, 1) < (1 - saving) * latest(present);
}

/* As guesses change, a schedule looks worse by them than one that was made from them, though it
 * runs as it did. */
double contest_present_lap(const struct contest *contest, double predicted)
{
    const struct entrant *present = &contest->present;
    return present->count ? MIN(predicted, MAX(latest(present), present->promised)) : predicted;
}

bool contest_repays(double present, double promised, unsigned lasted, double setting_up)
{
    unsigned ahead = lasted > 1 ? LAPS_AHEAD + lasted : FIRST_LAPS_AHEAD;
    if (promised > (1 - NEWS) * present && (lasted > 1 || setting_up > present))
        ahead = MIN(ahead, LIFETIMES_AHEAD * lasted);
    return (present - promised) * ahead > setting_up;
}

bool contest_is_early(double present, double promised, unsigned lasted, double setting_up)
{
    return lasted < RESTLESS_LAPS && promised > (1 - NEWS) * present &&
           setting_up > present - promised;
}

bool contest_enter(struct contest *contest, double promised)
{
    bool crowns = is_measured(&contest->present) && !contest->champion.count;
    contest->hasty += contest->present.count < CONTEST_LAPS;
    contest->champion = crowns ? contest->present : contest->champion;
    contest->present = (struct entrant){promised, .count = 0};
    return crowns;
}

void contest_go_back(struct contest *contest)
{
    double lap = typical(&contest->champion);
    contest->present = (struct entrant){contest->champion.promised, {lap, lap, lap}, CONTEST_LAPS};
    contest->champion.count = 0;
    contest->is_lost = false;
}
