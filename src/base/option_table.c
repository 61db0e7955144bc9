/* Every option: its row, and how its value is read and written. */
#include "base/log_path.h"
#include "base/options.h"

/* The words that a setting takes, in the order of their enum. Each list ends with null. */
struct choices {
    const char *words[4];
    const char *lacking[6]; /* part of the interface, but not of this version */
};

static const struct choices engines = {{"mapped", "off"}, {"managed"}};
static const struct choices policies = {{"auto", "first-fit"}, {"none"}};
static const struct choices refusals = {{"auto", "never"}, {NULL}};
static const struct choices tiers = {{"host"}, {"peer", "fabric", "numa", "cxl", "dax"}};

static int find_word(const char *const *words, struct span typed,
                     bool (*matches)(struct span, const char *))
{
    for (int i = 0; words[i]; i++)
        if (matches(typed, words[i]))
            return i;
    return -1;
}

/* The word's index, or -1 and why. */
static int choose(const struct choices *choices, struct span typed, struct text *why)
{
    int found = find_word(choices->words, typed, span_is);
    if (found >= 0)
        return found;

    struct span rest = typed;
    int lacking = find_word(choices->lacking, span_trim(span_cut(&rest, ':')), span_is);
    if (lacking >= 0)
        text_format(why, "this version lacks %s; ", choices->lacking[lacking]);
    for (int i = 0; choices->words[i]; i++)
        text_format(why, "%s %s", i ? " or" : "expected", choices->words[i]);
    int near = find_word(choices->words, typed, span_resembles);
    if (lacking < 0 && near >= 0)
        text_format(why, "; did you mean %s?", choices->words[near]);
    return -1;
}

#define CHOICE_OPTION(field, choices)                                                              \
    static bool parse_##field(struct span typed, struct options *options, struct text *why)        \
    {                                                                                              \
        int choice = choose(&choices, typed, why);                                                 \
        if (choice >= 0)                                                                           \
            options->field = choice;                                                               \
        return choice >= 0;                                                                        \
    }                                                                                              \
    static void spell_##field(const struct options *options, struct text *out)                     \
    {                                                                                              \
        text_add(out, choices.words[options->field]);                                              \
    }

CHOICE_OPTION(engine, engines)
CHOICE_OPTION(policy, policies)
CHOICE_OPTION(refuse, refusals)

static bool parse_tier(struct span typed, struct size *budget, struct text *why)
{
    struct span size = typed;
    struct span name = span_cut(&size, '=');
    if (choose(&tiers, span_trim(name), why) < 0) {
        text_add(why, " (a budget is written host=64G)");
        return false;
    }
    return name.length == typed.length || size_parse(size, budget, why);
}

static bool parse_tiers(struct span typed, struct options *options, struct text *why)
{
    struct size budget = {.kind = SIZE_UNSET};
    size_t count = 0;
    while (typed.length) {
        struct span tier = span_trim(span_cut(&typed, ','));
        if (tier.length && !parse_tier(tier, &budget, why))
            return false;
        count += tier.length > 0;
    }
    if (count != 1) {
        text_add(why, count ? "host is listed more than once" : "expected host or host=SIZE");
        return false;
    }
    options->host_budget = budget;
    return true;
}

static void spell_tiers(const struct options *options, struct text *out)
{
    text_add(out, options->host_budget.kind == SIZE_UNSET ? "host" : "host=");
    size_spell(options->host_budget, out);
}

static bool parse_hbm(struct span typed, struct options *options, struct text *why)
{
    struct size size;
    if (!size_parse(typed, &size, why))
        return false;
    if (size.bytes == 0 && size.share == 0) {
        text_add(why, "expected a size above zero; leave it unset to use the whole card");
        return false;
    }
    options->hbm = size;
    return true;
}

static void spell_hbm(const struct options *options, struct text *out)
{
    size_spell(options->hbm, out);
}

static bool parse_log(struct span typed, struct options *options, struct text *why)
{
    if (typed.length >= sizeof options->log) {
        text_add(why, "the path is too long");
        return false;
    }
    if (!log_path_is_valid(typed)) {
        text_add(why, "expected %p (process), %h (host), %e (program) or %% after a %");
        return false;
    }
    struct text log = text_in(options->log, sizeof options->log);
    text_append(&log, typed.start, typed.length);
    return true;
}

static void spell_log(const struct options *options, struct text *out)
{
    text_add(out, options->log);
}

const struct option_row option_table[] = {
    {OPTION_PREFIX "ENGINE", "engine", "mapped|off", "mapped",
     "off leaves every allocation to the driver", parse_engine, spell_engine},
    {OPTION_PREFIX "TIERS", "tiers", "host[=SIZE]", "host, within what the machine can spare",
     "where spilled data goes, and how much may", parse_tiers, spell_tiers},
    {OPTION_PREFIX "HBM", "hbm", "SIZE", "the whole card", "treat the card as this small",
     parse_hbm, spell_hbm},
    {OPTION_PREFIX "POLICY", "policy", "auto|first-fit", "auto",
     "first-fit fills the card in order and never moves data", parse_policy, spell_policy},
    {OPTION_PREFIX "REFUSE", "refuse", "auto|never", "auto",
     "auto has PyTorch or CuPy free its cache before a spill", parse_refuse, spell_refuse},
    {OPTION_PREFIX "LOG", "log", "FILE", "no log",
     "append the placement log here; %p, %h and %e expand", parse_log, spell_log},
    {0},
};
