#include "policy/scout.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Of the job's time, when watching gains nothing. Together they stay clear of a fiftieth. */
#define SAMPLE_SHARE 0.007
#define TRIAL_SHARE 0.005

/* What may be saved up, in seconds: from those shares, and from what trials have earned. */
#define SAVINGS 0.01
#define MOST_EARNINGS 0.2

/* Earnings beyond that are paid out over this many seconds, to outlast a spell with a full card. */
#define PAYOUT_TIME 2.0

/* Taking a mapping away and giving it back. A touch's price is a guess until some are measured. */
#define WATCH_SECONDS 10e-6
#define FIRST_PRICE 300e-6
#define PRICED_TOUCHES 16

/* In touches, what a chunk's worth of lasting room earns. A touch costs about six reads in place,
 * so this is a small part of what the room saves. */
#define ROOM_EARNS 12

/* In gaps. No loop outlasts the first two, and use that is random but even seldom outlasts the
 * third. After the last, a sign of use counts for half. */
#define ENTRY_PATIENCE 1.75
#define PATIENCE 2.5
#define LONG_PATIENCE 8
#define USE_MEMORY 200

/* In seconds. Launches are seen when they are queued, which may be long before they run. */
#define EXPLAINED_PATIENCE 1.0
#define CHECK_INTERVAL 0.25
#define HIDDEN_MEMORY 2.0
#define LONGEST_LAUNCH 0.5

#define TRUSTED_SILENCE 0.75
#define SIGNS_NEEDED 3
#define FAILURES_PER_HALVING 16
#define MOST_HALVINGS 4
#define LOOP_FAILURES 32

/* A wrong trial costs a fault and a wrong entry nothing, so only entries spread far at once. */
#define TRIAL_REACH 4
#define FIRST_ENTRY_REACH 6
#define ENTRY_REACH 24

/* In one round. Even a watch that is never touched costs the sampler a few driver calls. */
#define MOST_DRAWS 8
#define MOST_TRIALS 32

struct scout scout_new(unsigned touches_needed)
{
    struct purse purse = {.funds = SAVINGS, .spent = FIRST_PRICE, .touches = 1};
    return (struct scout){
        .clock = 1,
        .gap = 1,
        .launch_seconds = LONGEST_LAUNCH,
        .lasting = 0.5,
        .touches_needed = MAX(touches_needed, 1),
        .lap = 1,
        .samples = purse,
        .moves = purse,
    };
}

/* From 0 to 1. */
static double scatter(uint64_t word)
{
    for (int round = 0; round < 2; round++)
        word = (word ^ word >> 31) * 0x9e3779b97f4a7c15U;
    return (double)(word >> 11) * 0x1p-53;
}

static void blend(double *mean, double sample, double weight)
{
    *mean += (sample - *mean) * weight;
}

static struct purse *purse_for(struct scout *scout, enum role role)
{
    return role_lets_in(role) ? &scout->moves : &scout->samples;
}

static double price(const struct purse *purse)
{
    return MAX(purse->spent / purse->touches, WATCH_SECONDS);
}

static void earn(struct purse *purse, double seconds)
{
    purse->funds = MAX(purse->funds, MIN(purse->funds + seconds, MAX(SAVINGS, 2 * price(purse))));
}

bool scout_finds_hidden_work(const struct scout *scout)
{
    return scout->signs >= SIGNS_NEEDED && scout->seconds - scout->hidden < HIDDEN_MEMORY;
}

bool scout_sees_loop(const struct scout *scout)
{
    return scout->failures >= LOOP_FAILURES && scout_finds_hidden_work(scout);
}

static void reward(struct scout *scout, double seconds)
{
    double funds = scout->moves.funds + seconds;
    scout->moves.funds = MIN(funds, MOST_EARNINGS);
    scout->bank = MIN(scout->bank + funds - scout->moves.funds, MOST_EARNINGS);
}

void scout_advance(struct scout *scout, uint64_t launches, double seconds)
{
    unsigned halvings = MIN(scout->wasted / FAILURES_PER_HALVING, MOST_HALVINGS);
    seconds = MIN(seconds, LONGEST_LAUNCH);
    scout->seconds += seconds;
    blend(&scout->launch_seconds, seconds / (double)launches, 1.0 / 4);
    /* A burst of launches has only been queued. */
    scout->clock += MIN((double)launches, scout->gap);
    double payout = scout->bank * seconds / PAYOUT_TIME;
    scout->bank -= payout;
    reward(scout, payout);
    earn(&scout->samples, seconds * SAMPLE_SHARE);
    earn(&scout->moves, seconds * TRIAL_SHARE / (1U << halvings));
}

void scout_charge(struct scout *scout, enum role role, double seconds)
{
    struct purse *purse = purse_for(scout, role);
    /* An entry was paid for when its room was found. */
    purse->funds -= role == ROLE_ENTRY ? 0 : seconds;
    purse->spent += seconds;
    /* Trials are begun only with funds in hand, so any more debt is left from better times. */
    scout->moves.funds = MAX(scout->moves.funds, -2 * price(&scout->moves));
}

static void count_touch(struct purse *purse)
{
    if (++purse->touches < 2 * PRICED_TOUCHES)
        return;
    purse->touches /= 2;
    purse->spent /= 2;
}

static void end_watch(struct scout *scout, struct watch *watch)
{
    struct purse *purse = purse_for(scout, watch->role);
    purse->standing -= watch->role && purse->standing;
    scout->trials -= watch->role == ROLE_TRIAL && scout->trials;
    watch->role = ROLE_NONE;
}

static void begin_watch(struct scout *scout, struct watch *watch, enum role role)
{
    struct purse *purse = purse_for(scout, role);
    purse->funds -= role == ROLE_ENTRY ? 0 : WATCH_SECONDS;
    purse->standing++;
    scout->trials += role == ROLE_TRIAL;
    watch->role = role;
    watch->since = scout->clock;
    if (role_lets_in(role))
        watch->lap = scout->lap;
}

static int shortest_first(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A third of the way up, since it is the hotter chunks that are worth bringing in. */
static void note_gap(struct scout *scout, uint64_t waited)
{
    scout->gaps[scout->gap_count++ % SCOUT_GAPS] = MAX((double)waited, 1);
    size_t count = MIN(scout->gap_count, SCOUT_GAPS);
    double sorted[SCOUT_GAPS];
    memcpy(sorted, scout->gaps, sizeof sorted);
    qsort(sorted, count, sizeof *sorted, shortest_first);
    scout->gap = sorted[(count - 1) / 3];
}

static void note_trial(struct scout *scout, bool touched)
{
    scout->failures = touched ? MIN(scout->failures + 1, UINT16_MAX) : 0;
    scout->wasted = MIN(scout->wasted + 1, scout->failures);
    /* Where silence seldom lasts, what was let in is seldom much hotter. */
    double touches = ROOM_EARNS * scout->lasting * scout->lasting - 1;
    if (!touched)
        reward(scout, touches * price(&scout->moves));
    else if (scout->failures % (2 * LOOP_FAILURES) == 0)
        scout->bank /= 2;
}

static void note_sequel(struct scout *scout, bool touched)
{
    blend(&scout->lasting, !touched, 1.0 / 16);
}

/* A run of like findings widens as it goes. */
static uint8_t next_reach(const struct watch *watch, unsigned first, unsigned most)
{
    return MIN(MAX(2U * watch->reach, first), most);
}

/* Visits the neighbours on each side, nearest first, until the visitor returns false. */
static void spread(const struct scout *scout, struct place place, size_t reach,
                   bool (*visit)(const struct scout *, const struct watch *from, struct watch *to))
{
    struct watch *from = &place.watches[place.index];
    for (size_t i = 1; i <= MIN(reach, place.index) && visit(scout, from, from - i);)
        i++;
    for (size_t i = 1; i <= reach && place.index + i < place.count && visit(scout, from, from + i);)
        i++;
}

/* A weaker sign than a touch of its own, so that it does not stop a silence from spreading. */
static bool vouch(const struct scout *scout, const struct watch *from, struct watch *to)
{
    (void)from;
    if (to->resident && !to->reach)
        to->seen = MAX(to->seen, scout->clock - LONG_PATIENCE * scout->gap);
    return to->resident;
}

static bool invite(const struct scout *scout, const struct watch *from, struct watch *to)
{
    (void)scout;
    if (!to->resident && !to->role)
        to->reach = next_reach(from, FIRST_ENTRY_REACH, ENTRY_REACH);
    return true;
}

static bool suspect(const struct scout *scout, const struct watch *from, struct watch *to)
{
    (void)scout;
    if (to->explained || to->seen >= from->since)
        return false;
    if (to->resident)
        to->reach = next_reach(from, 1, TRIAL_REACH);
    return true;
}

static void note_entry(struct scout *scout, struct place place, enum role role)
{
    struct watch *watch = &place.watches[place.index];
    if (role == ROLE_TRIAL)
        note_trial(scout, true);
    else if (role == ROLE_SEQUEL)
        note_sequel(scout, true);
    else
        scout->hidden = scout->seconds;
    if (watch->touches < scout->touches_needed) {
        begin_watch(scout, watch, ROLE_ENTRY);
        return;
    }
    watch->wanted = true;
    if (role == ROLE_TRIAL)
        spread(scout, place, TRIAL_REACH, vouch);
    else
        spread(scout, place, next_reach(watch, FIRST_ENTRY_REACH, ENTRY_REACH), invite);
    watch->reach = 0;
}

void scout_touched(struct scout *scout, struct place place, uint64_t waited)
{
    struct watch *watch = &place.watches[place.index];
    enum role role = watch->role;
    if (!role)
        return;
    count_touch(purse_for(scout, role));
    end_watch(scout, watch);
    watch->touches++;
    watch->seen = scout->clock;
    if (role_lets_in(role)) {
        note_entry(scout, place, role);
    } else if (watch->explained) {
        scout->signs -= scout->signs && !scout_finds_hidden_work(scout);
    } else if (role == ROLE_SAMPLE) {
        begin_watch(scout, watch, ROLE_REPEAT);
    } else {
        note_gap(scout, waited);
        scout->signs = MIN(scout->signs + 1, SIGNS_NEEDED);
        scout->hidden = scout->seconds;
        watch->reach = 1;
    }
}

/* A short watch catches mostly what is hottest. */
static double patience_for(const struct scout *scout, const struct watch *watch)
{
    double gaps = watch->role == ROLE_ENTRY ? ENTRY_PATIENCE : PATIENCE;
    if (watch->role == ROLE_REPEAT || watch->role == ROLE_SEQUEL)
        gaps = LONG_PATIENCE;
    return MAX(gaps * scout->gap,
               watch->explained ? EXPLAINED_PATIENCE / scout->launch_seconds : 0);
}

bool scout_expire(struct scout *scout, struct place place, uint64_t waited)
{
    struct watch *watch = &place.watches[place.index];
    enum role role = watch->role;
    if (!role || scout->clock - watch->since <= patience_for(scout, watch))
        return false;
    if (role == ROLE_SAMPLE)
        scout->wasted = 0;
    else if (role == ROLE_REPEAT)
        note_gap(scout, waited);
    else if (role == ROLE_SEQUEL)
        note_sequel(scout, false);
    if (role == ROLE_TRIAL) {
        note_trial(scout, false);
        spread(scout, place, next_reach(watch, 1, TRIAL_REACH), suspect);
    }
    /* Those picked at random show what silence is worth, and all do while that is in doubt. */
    if (role == ROLE_TRIAL && (!watch->reach || scout->lasting < TRUSTED_SILENCE)) {
        watch->role = ROLE_SEQUEL;
        scout->trials -= scout->trials > 0;
        return false;
    }
    end_watch(scout, watch);
    watch->reach = 0;
    watch->seen = 0;
    return true;
}

void scout_moved(struct scout *scout, struct watch *watch, bool try_it)
{
    end_watch(scout, watch);
    watch->wanted = false;
    watch->touches = 0;
    if (try_it && !watch->explained && scout_finds_hidden_work(scout) && scout->moves.funds > 0)
        begin_watch(scout, watch, ROLE_TRIAL);
    else
        watch->reach = 0;
}

size_t scout_trials_due(const struct scout *scout, size_t shortfall)
{
    if (!scout_finds_hidden_work(scout))
        return 0;
    double affordable = scout->moves.funds / price(&scout->moves) - (double)scout->trials;
    /* Suspects are far more often right, so few are picked at random while any might turn up. */
    size_t picks = howmany(shortfall, 2);
    picks = picks > scout->trials ? picks - scout->trials : 0;
    return (size_t)MAX(
        MIN(affordable, (double)MIN(MIN(scout->suspects + picks, shortfall), MOST_TRIALS)), 0);
}

void scout_begin_round(struct scout *scout, size_t room)
{
    scout->lap += !scout->moves.idle;
    scout->samples.standing = scout->samples.idle = 0;
    scout->moves.standing = scout->moves.idle = 0;
    scout->suspects = scout->trials = 0;
    scout->room = room;
}

static bool is_idle(const struct watch *watch)
{
    return !watch->resident && !watch->role && !watch->wanted;
}

static bool awaits_turn(const struct scout *scout, const struct watch *watch)
{
    return is_idle(watch) && !watch->explained && watch->lap != scout->lap;
}

void scout_count(struct scout *scout, const struct watch *watch)
{
    purse_for(scout, watch->role)->standing += watch->role != ROLE_NONE;
    scout->moves.standing += watch->wanted;
    scout->samples.idle += is_idle(watch);
    scout->moves.idle += awaits_turn(scout, watch);
    scout->suspects += watch->resident && watch->reach;
    scout->trials += watch->role == ROLE_TRIAL;
}

/* Picks at random, since chunks in a row would all say the same. */
static bool draw(struct scout *scout, const struct purse *purse, double places)
{
    places = MIN(places - (double)purse->standing, MOST_DRAWS);
    return places > 0 && scatter(++scout->random) * (double)purse->idle < places;
}

static enum role role_for(struct scout *scout, const struct watch *watch)
{
    bool may_enter =
        !watch->explained && scout_finds_hidden_work(scout) && scout->moves.standing < scout->room;
    if (may_enter && watch->reach)
        return ROLE_ENTRY;
    if ((!watch->explained || scout->seconds >= scout->next_check) &&
        draw(scout, &scout->samples, scout->samples.funds / price(&scout->samples) - 1))
        return ROLE_SAMPLE;
    /* A quarter of the room is left for neighbours. */
    if (may_enter && awaits_turn(scout, watch) &&
        draw(scout, &scout->moves, 0.75 * (double)scout->room))
        return ROLE_ENTRY;
    return ROLE_NONE;
}

void scout_assign(struct scout *scout, struct watch *watch)
{
    enum role role = is_idle(watch) ? role_for(scout, watch) : ROLE_NONE;
    if (!role)
        return;
    if (watch->explained)
        scout->next_check = scout->seconds + CHECK_INTERVAL;
    watch->touches = 0;
    begin_watch(scout, watch, role);
}

double scout_heat(const struct scout *scout, struct place place, double seconds)
{
    const struct watch *watch = &place.watches[place.index];
    double passes = seconds / (scout->gap * scout->launch_seconds);
    if (!watch->resident)
        return watch->wanted ? passes : 0;
    if (watch->reach)
        return 0;
    /* Chunks of like age are tried in a scattered order. */
    double blur = 1 + scatter(place.index + 1);
    if (watch->seen <= 0)
        return 1e-6 * blur;
    return passes / (1 + blur * (scout->clock - watch->seen) / (USE_MEMORY * scout->gap));
}
