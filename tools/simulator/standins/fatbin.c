/* Parameter layouts from a fat binary. NVIDIA does not document the format; this is what nvcc 13
 * writes. A fat binary holds a cubin for each architecture, plain or packed with zstd. A cubin is
 * an ELF file in which the section .nv.info.NAME lists the attributes of the kernel NAME.
 * The input is part of the running program, so it is trusted. */
#include "kernel.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define FATBIN_MAGIC 0xba55ed50U
#define ENTRY_CUBIN 2
#define INFO_PREFIX ".nv.info."
#define FORMAT_SIZED 4 /* the attribute's value is the length of what follows */
#define ATTRIBUTE_PARAMETER 0x17
#define ATTRIBUTE_LARGE_PARAMETER 0x45 /* in kernels with more than 4 KiB of parameters */
#define PARAMETER_SIZE_SHIFT 18

struct fatbin_header {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t size;
};

struct fatbin_entry {
    uint16_t kind;
    uint16_t version;
    uint32_t header_size;
    uint64_t size;
    uint32_t packed_size; /* 0 if stored plain */
    uint32_t unused[9];
    uint64_t unpacked_size;
};

struct attribute {
    uint8_t format;
    uint8_t kind;
    uint16_t value;
};

struct parameter_attribute {
    uint32_t index;
    uint16_t ordinal;
    uint16_t offset;
    uint32_t size_and_flags;
};

static bool add_parameter(const struct attribute *attribute, struct kernel_layout *layout)
{
    const struct parameter_attribute *parameter = (const void *)(attribute + 1);
    if (parameter->ordinal >= KERNEL_MAX_PARAMETERS) {
        return false;
    }
    unsigned shift = attribute->kind == ATTRIBUTE_PARAMETER ? PARAMETER_SIZE_SHIFT : 0;
    layout->parameters[parameter->ordinal].offset = parameter->offset;
    layout->parameters[parameter->ordinal].size = (uint16_t)(parameter->size_and_flags >> shift);
    layout->count++;
    return true;
}

static bool read_attributes(const char *at, size_t size, struct kernel_layout *layout)
{
    for (const char *end = at + size; at < end;) {
        const struct attribute *attribute = (const void *)at;
        bool is_parameter =
            attribute->kind == ATTRIBUTE_PARAMETER || attribute->kind == ATTRIBUTE_LARGE_PARAMETER;
        if (is_parameter && !add_parameter(attribute, layout)) {
            return false;
        }
        at += sizeof *attribute + (attribute->format == FORMAT_SIZED ? attribute->value : 0);
    }
    return true;
}

static bool read_cubin(const char *cubin, const char *name, struct kernel_layout *layout)
{
    const Elf64_Ehdr *elf = (const void *)cubin;
    const Elf64_Shdr *sections = (const void *)(cubin + elf->e_shoff);
    const char *names = cubin + sections[elf->e_shstrndx].sh_offset;
    for (unsigned i = 0; i < elf->e_shnum; i++) {
        const char *section = names + sections[i].sh_name;
        if (strncmp(section, INFO_PREFIX, strlen(INFO_PREFIX)) == 0 &&
            strcmp(section + strlen(INFO_PREFIX), name) == 0) {
            *layout = (struct kernel_layout){0};
            return read_attributes(cubin + sections[i].sh_offset, sections[i].sh_size, layout);
        }
    }
    return false;
}

static bool read_entry(const struct fatbin_entry *entry, const char *name,
                       struct kernel_layout *layout)
{
    const char *payload = (const char *)entry + entry->header_size;
    if (entry->packed_size == 0) {
        return read_cubin(payload, name, layout);
    }
    char *cubin = malloc(entry->unpacked_size);
    bool found = cubin &&
                 ZSTD_decompress(cubin, entry->unpacked_size, payload, entry->packed_size) ==
                     entry->unpacked_size &&
                 read_cubin(cubin, name, layout);
    free(cubin);
    return found;
}

/* The host passes the same arguments whatever the card, so any cubin with the kernel will do. */
bool fatbin_describe(const struct kernel *kernel, struct kernel_layout *layout)
{
    const struct fatbin_header *header = kernel->fatbin;
    if (header->magic != FATBIN_MAGIC) {
        return false;
    }
    const char *at = (const char *)header + header->header_size;
    for (const char *end = at + header->size; at < end;) {
        const struct fatbin_entry *entry = (const void *)at;
        if (entry->kind == ENTRY_CUBIN && read_entry(entry, kernel->name, layout)) {
            return true;
        }
        at += entry->header_size + entry->size;
    }
    return false;
}
