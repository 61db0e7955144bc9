#include "settings.h"

#include "api.h"
#include "context.h"
#include "ledger.h"
#include "report.h"
#include "size.h"
#include "topology.h"

#include <stdio.h>
#include <unistd.h>

struct settings settings;

struct row {
    const char *name;
    const char *fallback;
    bool (*parse)(const struct row *row, const char *text);
    void *value;
    const char *expected;
    long least, most;
};

static bool parse_integer(const char *text, long least, long most, long *value)
{
    char *end;
    *value = strtol(text, &end, 10);
    return end != text && !*end && *value >= least && *value <= most;
}

static bool parse_number(const struct row *row, const char *text)
{
    long number;
    if (!parse_integer(text, row->least, row->most, &number))
        return false;
    *(int *)row->value = (int)number;
    return true;
}

static bool parse_size(const struct row *row, const char *text)
{
    double bytes = size_from_text(text);
    if (!(bytes >= GRANULE && bytes <= 0x1p44))
        return false;
    *(uint64_t *)row->value = (uint64_t)bytes;
    return true;
}

static bool parse_path(const struct row *row, const char *text)
{
    *(const char **)row->value = checked(strdup(text));
    return true;
}

static bool parse_series(const struct row *row, const char *text)
{
    return parse_number(row, text) && *(int *)row->value % 5 == 0;
}

static bool parse_tools(const struct row *row, const char *text)
{
    static const char *const names[] = {"present", "missing", "denied", "refusing"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            *(enum tools_state *)row->value = (enum tools_state)i;
            return true;
        }
    }
    return false;
}

static bool parse_profile(const struct row *row, const char *text)
{
    (void)row;
    return topology_choose_profile(text);
}

static bool parse_wiring(const struct row *row, const char *text)
{
    (void)row;
    return topology_choose_wiring(text);
}

static bool parse_failure(const struct row *row, const char *text)
{
    struct cudasim_failure *failure = row->value;
    char copy[sizeof failure->function];
    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return false;
    char *rest = copy;
    const char *function = strsep(&rest, ":");
    const char *count = strsep(&rest, ":");
    long nth;
    long error = CUDA_ERROR_OUT_OF_MEMORY;
    if (strncmp(function, "cu", 2) != 0 || !count || !parse_integer(count, 1, INT_MAX, &nth) ||
        (rest && !parse_integer(rest, 1, CUDA_ERROR_UNKNOWN, &error)))
        return false;
    *failure = (struct cudasim_failure){.nth = (uint64_t)nth, .error = (int)error};
    memcpy(failure->function, function, strlen(function));
    return true;
}

#define OTHER(name, fallback, parse, field, expected)                                              \
    {                                                                                              \
        "CUDASIM_" name, fallback, parse, &settings.field, expected, 0, 0                          \
    }
#define NUMBER(name, fallback, field, least, most)                                                 \
    {                                                                                              \
        "CUDASIM_" name, #fallback, parse_number, &settings.field, #least " to " #most, least,     \
            most                                                                                   \
    }
#define SWITCH(name, fallback, field) NUMBER(name, fallback, field, 0, 1)

static const struct row rows[] = {
    OTHER("HBM", DEFAULT_HBM, parse_size, hbm, "a size from 2M to 16T"),
    OTHER("DRIVER_BYTES", NULL, parse_size, driver_bytes, "a size from 2M to 16T"),
    {"CUDASIM_PROFILE", "h100", parse_profile, .expected = "h100, h100x8, nvl72 or cxl"},
    {"CUDASIM_GPUS", NULL, parse_number, &settings.gpus, "0 to 8", 0, MAX_GPUS},
    {"CUDASIM_TOPOLOGY", NULL, parse_wiring, .expected = "nvswitch, ring, bridge, pcie or none"},
    SWITCH("PEER_STORES", 1, peer_stores),
    OTHER("MACHINE", NULL, parse_path, machine, "a directory"),
    OTHER("REPORT", NULL, parse_path, report, "a file"),
    NUMBER("DRIVER_VERSION", 13000, driver_version, 11030, 99000),
    NUMBER("DELAY_US", 2000, delay_us, 0, 60000000),
    NUMBER("LAUNCH_US", 0, launch_us, 0, 1000000),
    SWITCH("REAL_TIME", 0, real_time),
    NUMBER("NUMA_NODE", 0, numa_node, -1, 1023),
    NUMBER("IMEX_CHANNEL", -1, imex_channel, -1, 2047),
    SWITCH("INTEGRATED", 0, integrated),
    SWITCH("HOST_HANDLES", 1, host_handles),
    SWITCH("CONCURRENT_MANAGED", 1, concurrent_managed),
    {"CUDASIM_UVM_DRIVER", "580", parse_series, &settings.uvm_driver, "535 to 595, in fives", 535,
     595},
    OTHER("UVM_TOOLS", "present", parse_tools, uvm_tools, "present, missing, denied or refusing"),
    NUMBER("UVM_CORRUPT", 0, uvm_corrupt, 0, 2147483647),
    OTHER("FAIL", NULL, parse_failure, fail, "FUNCTION:N or FUNCTION:N:ERROR"),
};

static bool valid = true;

static bool assigns(const char *assignment, const char *name)
{
    size_t length = strlen(name);
    return strncmp(assignment, name, length) == 0 && assignment[length] == '=';
}

static void warn_if_unknown(const char *assignment)
{
    if (strncmp(assignment, "CUDASIM_", strlen("CUDASIM_")) != 0 ||
        assigns(assignment, LEDGER_VARIABLE))
        return;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (assigns(assignment, rows[i].name))
            return;
    report_say("ignoring %s: no such setting", assignment);
}

static void load(void)
{
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (row->fallback)
            row->parse(row, row->fallback);
        const char *text = getenv(row->name);
        if (text && *text && !row->parse(row, text)) {
            report_say("%s=%s: expected %s", row->name, text, row->expected);
            valid = false;
        }
    }
    for (char **assignment = environ; assignment && *assignment; assignment++)
        warn_if_unknown(*assignment);
    device_select(getenv("CUDA_VISIBLE_DEVICES"));
}

bool settings_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return valid;
}
