/* The interface of /dev/nvidia-uvm-tools on x86-64, from driver 535 to 595.
 * test/check-uvm-headers compares it with NVIDIA's headers. */
#ifndef CUDASIM_UVM_ABI_H
#define CUDASIM_UVM_ABI_H

#include <stdint.h>

enum request {
    REQUEST_INIT_TRACKER = 56,
    REQUEST_SET_THRESHOLD = 57,
    REQUEST_ENABLE_EVENTS = 58,
    REQUEST_DISABLE_EVENTS = 59,
    REQUEST_ENABLE_COUNTERS = 60,
    REQUEST_DISABLE_COUNTERS = 61,
    REQUEST_UUID_TABLE = 64,
    REQUEST_FLUSH_EVENTS = 67,
    REQUEST_INIT_TRACKER_V2 = 76,
    REQUEST_UUID_TABLE_V2 = 77,
};

enum status {
    STATUS_OK = 0,
    STATUS_ILLEGAL_ACTION = 0x16,
    STATUS_INSUFFICIENT_PERMISSIONS = 0x1b,
    STATUS_INVALID_ADDRESS = 0x1e,
    STATUS_INVALID_ARGUMENT = 0x1f,
};

/* Which word of a request's tail holds what, by the driver's major version. -1: none. */
#define TRACKER_STATUS_WORD(driver) ((driver) == 560 ? 1 : 0)
#define TRACKER_VERSION_WORD(driver) ((driver) == 560 ? 0 : TRACKER_GRANTS_VERSION(driver) ? 1 : -1)
#define TRACKER_GRANTS_VERSION(driver) ((driver) == 550 || (driver) == 555) /* in word 2 */
#define TABLE_STATUS_WORD(driver) (HAS_V2_REQUESTS(driver) ? 0 : 1)
#define HAS_V2_REQUESTS(driver) ((driver) >= 565)
/* Bytes that come before the drop counts of a V2 queue, beyond those of struct control. */
#define CONTROL_V2_GAP(driver) ((driver) == 550 ? 8 : 0)

struct tracker_request {
    uint64_t queue, entries, control;
    uint8_t processor[16];
    uint32_t all_processors, uvm_fd;
    uint32_t tail[];
};

struct table_request {
    uint64_t table;
    uint32_t tail[];
};

struct threshold_request {
    uint32_t threshold, status;
};

struct mask_request {
    uint64_t mask;
    uint32_t status;
};

enum {
    V1_PROCESSORS = 33,
    V2_PROCESSORS = 257,
};

struct control {
    _Atomic uint32_t get_ahead, get_behind, put_ahead, put_behind;
    _Atomic uint64_t dropped[64];
};

enum counter {
    COUNTER_BYTES_IN = 0,
    COUNTER_BYTES_OUT = 1,
    COUNTER_CPU_FAULTS = 2,
    COUNTER_GPU_FAULTS = 9,
    COUNTERS = 10,
};

enum event_type {
    EVENT_CPU_FAULT = 1,
    EVENT_MIGRATION = 2,
    EVENT_GPU_FAULT = 3,
    EVENT_REPLAY = 4,
    EVENT_REMOTE_MAP = 13,
    EVENT_TYPES = 15,
};

enum {
    ACCESS_READ = 1,
    ACCESS_WRITE = 2,
    FAULT_INVALID_PTE = 2,
    CLIENT_GPC = 1,
    CLIENT_HUB = 2,
};

enum migration_cause {
    MIGRATION_USER = 1,
    MIGRATION_COHERENCE = 2,
    MIGRATION_PREFETCH = 3,
    MIGRATION_EVICTION = 4,
};

enum map_cause {
    MAP_COHERENCE = 1,
    MAP_THRASHING = 2,
    MAP_POLICY = 3,
};

struct cpu_fault_entry {
    uint8_t type, access;
    uint32_t cpu;
    uint64_t address, time;
    uint32_t pid, thread;
    uint64_t pc;
};

struct migration_entry {
    uint8_t type, cause, from, to;
    uint64_t address, bytes, begin, end, range_group, gpu_begin, gpu_end;
};

struct migration_entry_v2 {
    uint8_t type, cause;
    uint16_t padding, from, to;
    int32_t from_node, to_node;
    uint64_t address, bytes, begin, end, range_group, gpu_begin, gpu_end;
};

struct gpu_fault_entry {
    uint8_t type, fault, access, gpu;
    uint16_t gpc, client;
    uint64_t address, time, gpu_time;
    uint32_t batch;
    uint8_t client_type;
};

struct gpu_fault_entry_v2 {
    uint8_t type, fault;
    uint16_t gpu, gpc, client;
    uint64_t address, time, gpu_time;
    uint32_t batch;
    uint8_t client_type, access;
};

/* Driver 550's version 2. */
struct gpu_fault_entry_550 {
    uint8_t type, fault, access;
    uint16_t gpc, client;
    uint64_t address, time, gpu_time;
    uint32_t batch;
    uint8_t client_type;
    uint16_t gpu;
};

struct replay_entry {
    uint8_t type, gpu, client_type;
    uint32_t batch;
    uint64_t time, gpu_time;
};

struct replay_entry_v2 {
    uint8_t type, client_type;
    uint16_t gpu;
    uint32_t batch;
    uint64_t time, gpu_time;
};

struct remote_map_entry {
    uint8_t type, from, to, cause;
    uint64_t address, bytes, time, gpu_time;
};

struct remote_map_entry_v2 {
    uint8_t type, cause;
    uint16_t padding, from, to;
    uint64_t address, bytes, time, gpu_time;
};

#define ENTRY_BYTES(version) ((version) == 1 ? 64U : 72U)

union any_entry {
    uint8_t bytes[ENTRY_BYTES(2)];
    struct cpu_fault_entry cpu_fault;
    struct migration_entry migration;
    struct migration_entry_v2 migration_v2;
    struct gpu_fault_entry gpu_fault;
    struct gpu_fault_entry_v2 gpu_fault_v2;
    struct gpu_fault_entry_550 gpu_fault_550;
    struct replay_entry replay;
    struct replay_entry_v2 replay_v2;
    struct remote_map_entry remote_map;
    struct remote_map_entry_v2 remote_map_v2;
};

#endif
