#include "policy/scout.h"

#include <sys/param.h>

/* Of the job's time, when watching gains nothing. Together they stay clear of a fiftieth. */
#define PROBE_SHARE 0.008
#define ENTRY_SHARE 0.005

/* What may be saved up, in seconds. */
#define PROBE_SAVINGS 0.008
#define ENTRY_SAVINGS 0.01
#define SAVING_TIME 0.2

/* Taking a mapping away and giving it back. A touch's price is a guess until one is measured. */
#define WATCH_SECONDS 10e-6
#define FIRST_PRICE 300e-6

/* The sampler cannot tell shorter gaps apart. */
#define LEAST_GAP 0.002
#define FIRST_GAP 0.02

/* "In good time", in gaps. A pause of the job counts for one at most, so no loop looks silent. */
#define PATIENCE 2.5
#define REPEAT_PATIENCE 20

/* Launches are seen when they are queued, which may be long before they run. */
#define EXPLAINED_PATIENCE 1.0

/* In seconds: how long findings are trusted. */
#define HIDDEN_MEMORY 2.0
#define GAIN_MEMORY 2.0
#define USE_MEMORY 2.0

/* About three standard errors of the difference between the two shares. */
#define MOST_NOISE 0.15
#define FINDINGS_KEPT 32

#define SIGNS_NEEDED 3
#define FAILURES_PER_HALVING 16
#define MOST_HALVINGS 5
#define LOOP_FAILURES 32
#define MOST_REACH 4

/* In one round. Even a watch that is never touched costs the sampler a few driver calls. */
#define MOST_DRAWS 8

struct scout scout_new(unsigned touches_needed)
{
    return (struct scout){
        .clock = HIDDEN_MEMORY,
        .gap = FIRST_GAP,
        .reuse = 1,
        .regret = 1,
        .touches_needed = MAX(touches_needed, 1),
        .lap = 1,
        .probes = {.funds = PROBE_SAVINGS, .price = FIRST_PRICE},
        .entries = {.funds = ENTRY_SAVINGS, .price = FIRST_PRICE},
    };
}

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

static bool is_entry(enum role role)
{
    return role == ROLE_ENTRY || role == ROLE_TRIAL;
}

static struct purse *purse_for(struct scout *scout, enum role role)
{
    return is_entry(role) ? &scout->entries : &scout->probes;
}

static double affordable(const struct purse *purse)
{
    return purse->funds / purse->price - (double)purse->standing;
}

static bool finds_hidden_work(const struct scout *scout)
{
    return scout->signs >= SIGNS_NEEDED && scout->clock - scout->hidden < HIDDEN_MEMORY;
}

/* Less what chance could explain: both figures are exact in a loop, and noisy if use is random. */
static double gain(const struct scout *scout)
{
    double noise = MIN(3 * (1 - scout->reuse), MOST_NOISE);
    return MAX(scout->reuse - scout->regret - noise, 0);
}

double scout_share(const struct scout *scout)
{
    unsigned halvings = MIN(scout->wasted / FAILURES_PER_HALVING, MOST_HALVINGS);
    return MAX(gain(scout), ENTRY_SHARE / (1U << halvings));
}

bool scout_is_gaining(const struct scout *scout)
{
    return finds_hidden_work(scout) && gain(scout) > ENTRY_SHARE;
}

size_t scout_trials_left(const struct scout *scout)
{
    return finds_hidden_work(scout) ? (size_t)MAX(affordable(&scout->entries), 0) : 0;
}

bool scout_sees_loop(const struct scout *scout)
{
    return scout->failures >= LOOP_FAILURES;
}

static void earn(struct purse *purse, double seconds, double most)
{
    purse->funds = MIN(purse->funds + seconds, MAX(most, 2 * purse->price));
    if (!purse->touched)
        return;
    double price = MAX(purse->spent / (double)purse->touched, WATCH_SECONDS);
    blend(&purse->price, price, MIN((double)purse->touched / 8, 1));
    purse->spent = 0;
    purse->touched = 0;
}

void scout_advance(struct scout *scout, double seconds)
{
    seconds = MIN(seconds, scout->gap);
    scout->clock += seconds;
    if (scout->regret < scout->reuse)
        blend(&scout->regret, scout->reuse, MIN(seconds / GAIN_MEMORY, 1));
    double share = scout_share(scout);
    earn(&scout->probes, seconds * PROBE_SHARE, PROBE_SAVINGS);
    earn(&scout->entries, seconds * share, MAX(SAVING_TIME * share, ENTRY_SAVINGS));
}

void scout_charge(struct scout *scout, enum role role, double seconds)
{
    struct purse *purse = purse_for(scout, role);
    purse->funds -= seconds;
    purse->spent += seconds;
}

static void end_watch(struct scout *scout, struct watch *watch)
{
    struct purse *purse = purse_for(scout, watch->role);
    purse->standing -= watch->role && purse->standing;
    watch->role = ROLE_NONE;
}

static void begin_watch(struct scout *scout, struct watch *watch, enum role role)
{
    struct purse *purse = purse_for(scout, role);
    purse->funds -= WATCH_SECONDS;
    purse->standing++;
    watch->role = role;
    watch->since = scout->clock;
    if (is_entry(role))
        watch->lap = scout->lap;
}

/* The clock runs slow while the gap is too short, so the gap is measured by the wall. */
static void note_gap(struct scout *scout, double waited)
{
    blend(&scout->reuse, waited <= PATIENCE * scout->gap, 1.0 / FINDINGS_KEPT);
    blend(&scout->gap, MIN(MAX(waited, LEAST_GAP), 2 * scout->gap), 1.0 / 4);
}

static void note_trial(struct scout *scout, bool touched)
{
    blend(&scout->regret, touched, 1.0 / FINDINGS_KEPT);
    scout->failures = touched ? MIN(scout->failures + 1, UINT16_MAX) : 0;
    scout->wasted = MIN(scout->wasted + 1, scout->failures);
}

#define NEIGHBOURS_FOREACH(place, reach, each)                                                     \
    for (struct watch *each = (place).watches + (place).index - MIN((place).index, reach);         \
         each < (place).watches + MIN((place).index + (reach) + 1, (place).count); each++)

/* A run of like findings widens as it goes. */
static uint8_t next_reach(const struct watch *watch)
{
    return watch->reach ? MIN(2 * watch->reach, MOST_REACH) : 1;
}

static void spread_use(const struct scout *scout, struct place place, uint8_t reach)
{
    NEIGHBOURS_FOREACH (place, MOST_REACH, each) {
        if (each->resident && !each->reach)
            each->seen = scout->clock - PATIENCE * scout->gap;
    }
    NEIGHBOURS_FOREACH (place, reach, each) {
        if (!each->resident && !each->role &&
            scout->clock - each->since > 2 * PATIENCE * scout->gap)
            each->reach = reach;
    }
}

static void spread_silence(const struct watch *silent, struct place place, uint8_t reach)
{
    NEIGHBOURS_FOREACH (place, reach, each) {
        if (each->resident && !each->explained && each->seen < silent->since)
            each->reach = reach;
    }
}

static void note_entry(struct scout *scout, struct place place, enum role role)
{
    struct watch *watch = &place.watches[place.index];
    scout->hidden = scout->clock;
    if (role == ROLE_TRIAL && watch->touches == 1)
        note_trial(scout, true);
    if (watch->touches < scout->touches_needed) {
        begin_watch(scout, watch, ROLE_ENTRY);
        return;
    }
    watch->wanted = true;
    watch->since = scout->clock;
    spread_use(scout, place, role == ROLE_ENTRY ? next_reach(watch) : 0);
    watch->reach = 0;
}

void scout_touched(struct scout *scout, struct place place, double waited)
{
    struct watch *watch = &place.watches[place.index];
    enum role role = watch->role;
    if (!role)
        return;
    purse_for(scout, role)->touched++;
    end_watch(scout, watch);
    watch->touches++;
    if (is_entry(role)) {
        note_entry(scout, place, role);
    } else if (watch->explained) {
        scout->signs -= scout->signs && !finds_hidden_work(scout);
    } else if (role == ROLE_SAMPLE) {
        begin_watch(scout, watch, ROLE_REPEAT);
    } else {
        note_gap(scout, waited);
        scout->signs = MIN(scout->signs + 1, SIGNS_NEEDED);
        scout->hidden = scout->clock;
    }
    watch->seen = scout->clock;
}

static double patience_for(const struct scout *scout, const struct watch *watch)
{
    double seconds = (watch->role == ROLE_REPEAT ? REPEAT_PATIENCE : PATIENCE) * scout->gap;
    return watch->explained ? MAX(seconds, EXPLAINED_PATIENCE) : seconds;
}

bool scout_expire(struct scout *scout, struct place place)
{
    struct watch *watch = &place.watches[place.index];
    if (!watch->role || scout->clock - watch->since <= patience_for(scout, watch))
        return false;
    if (watch->role == ROLE_SAMPLE)
        scout->wasted = 0;
    if (watch->role == ROLE_REPEAT)
        note_gap(scout, scout->clock - watch->since);
    if (watch->role == ROLE_TRIAL) {
        note_trial(scout, false);
        spread_silence(watch, place, next_reach(watch));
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
    /* It may run into debt, or entries would leave nothing to learn their worth with. */
    if (try_it && !watch->explained && finds_hidden_work(scout) &&
        scout->entries.funds > -SAVING_TIME * scout_share(scout))
        begin_watch(scout, watch, ROLE_TRIAL);
    else
        watch->reach = 0;
}

void scout_begin_round(struct scout *scout)
{
    scout->lap += !scout->entries.idle;
    scout->probes.standing = scout->probes.idle = 0;
    scout->entries.standing = scout->entries.idle = 0;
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
    scout->probes.idle += is_idle(watch);
    scout->entries.idle += awaits_turn(scout, watch);
}

/* Picks at random, since chunks in a row would all say the same. Keeps `spare` watches in hand. */
static bool draw(struct scout *scout, const struct purse *purse, double spare)
{
    double places = MIN(affordable(purse) - spare, MOST_DRAWS);
    return places >= 1 && scatter(++scout->random) * (double)purse->idle < places;
}

void scout_assign(struct scout *scout, struct watch *watch)
{
    if (!is_idle(watch))
        return;
    bool may_enter = finds_hidden_work(scout) && !watch->explained;
    enum role role = ROLE_NONE;
    if (may_enter && watch->reach && scout_is_gaining(scout) && affordable(&scout->entries) > 0)
        role = ROLE_ENTRY;
    else if (draw(scout, &scout->probes, 0))
        role = ROLE_SAMPLE;
    else if (may_enter && awaits_turn(scout, watch) &&
             draw(scout, &scout->entries, scout->entries.funds / scout->entries.price / 2))
        role = ROLE_ENTRY;
    if (!role)
        return;
    watch->touches = 0;
    begin_watch(scout, watch, role);
}

double scout_heat(const struct scout *scout, struct place place, double seconds)
{
    const struct watch *watch = &place.watches[place.index];
    if (!watch->resident)
        return watch->wanted ? seconds / scout->gap : 0;
    if (watch->reach)
        return 0;
    /* Those that have given no sign are tried in a scattered order. */
    if (watch->seen <= 0)
        return scout->signs ? 1e-6 * (1 + scatter(place.index + 1)) : 0;
    return seconds / scout->gap * USE_MEMORY / (USE_MEMORY + MAX(scout->clock - watch->seen, 0));
}
