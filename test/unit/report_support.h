/* Placement logs written out in tests, and what the report makes of them. */
#ifndef UNIT_REPORT_SUPPORT_H
#define UNIT_REPORT_SUPPORT_H

#include "advice.h"
#include "reader.h"

/* Single quotes stand for double ones. */
#define START(pid, more) "{'event':'start','pid':" #pid ",'t':0,'format':1" more "}\n"
#define LINE(event, pid, t, id, placement)                                                         \
    "{'event':'" event "','pid':" #pid ",'t':" #t ",'id':" #id                                     \
    ",'bytes':1024,'reason':'hot','placement':{" placement "}}\n"
#define SPILLED START(1, ",'settings':{'engine':'mapped'}") LINE("alloc", 1, 1, 1, "'host':1024")

/* A step on a card of 8 GiB, with 4 more spilled. */
#define ONE_SAMPLE(ns, launches, step, totals)                                                     \
    "{'event':'sample','pid':1,'t':2,'totals':{'moves':0" totals                                   \
    ",'steps':10},'card':{'bytes':8589934592,"                                                     \
    "'usable_bytes':8589934592,'spilled_bytes':4294967296,'hbm_rate':3e12,'link_rate':5e10},"      \
    "'step':{'ns':" #ns ",'launches':" #launches "," step "},'active_spilled_bytes':4294967296,"   \
    "'profile':[5e5,6e5,7e5,8e5,8e5,9e5,9e5,1e6]}\n"
#define THRICE(text) text text text
#define SAMPLE(step, totals) THRICE(ONE_SAMPLE(1e9, 100, step, totals))
#define BOUND "'busy_ns':1e9,'resident_ns':1e8"
#define STAGING                                                                                    \
    ",'moved_in_bytes':4e10,'moved_out_bytes':4e10,'staged_in_bytes':4e10,'staged_out_bytes':4e10"
#define REREADS ",'rereading':50"
#define FORECAST_STAGING(other_engine, staging)                                                    \
    REREADS "},'forecast':{'as_it_is_ns':3e8,'as_it_is_staging_ns':3e8,'more_bytes':2147483648,"   \
            "'more_hbm_ns':2e8,'more_hbm_staging_ns':2e8,'peer_ns':5e7,'other_engine_ns'"          \
            ":" #other_engine ",'other_engine_staging_ns':" #staging
#define FORECAST(other_engine) FORECAST_STAGING(other_engine, other_engine)
#define MANAGED START(1, ",'settings':{'engine':'managed'}") LINE("alloc", 1, 1, 1, "'host':1024")

/* Of the last log that was read. */
extern struct job job;
extern struct advice advice;

bool read_bytes(const char *log, size_t length, struct trace *trace);
bool read_log(const char *log);

/* The caller frees it. */
char *rendered(void (*render)(const struct job *, FILE *));

/* The advice must have one with that key. */
const struct remedy *remedy(const char *key);
double predicted(const char *key);

#endif
