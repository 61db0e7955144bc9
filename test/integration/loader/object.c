/* Reads ELF files that this project or NVIDIA built, so it trusts their offsets. */
#include "loader.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *map_file(const char *path)
{
    struct stat info;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    CHECK_MSG(file >= 0 && fstat(file, &info) == 0, "cannot read %s", path);
    const char *image = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    CHECK(image != MAP_FAILED);
    close(file);
    return image;
}

static void read_exports(const Elf64_Sym *symbols, size_t bytes, const char *strings,
                         struct names *exports)
{
    for (size_t i = 0; i < bytes / sizeof *symbols; i++)
        if (symbols[i].st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbols[i].st_info) != STB_LOCAL)
            names_add(exports, strings + symbols[i].st_name);
}

static void read_needed(const Elf64_Dyn *entry, const char *strings, struct names *needed)
{
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED)
            names_add(needed, strings + entry->d_un.d_val);
}

static void read_versions(const char *at, size_t files, const char *strings, struct names *versions)
{
    for (; files > 0; files--) {
        const Elf64_Verneed *file = (const void *)at;
        const char *next = at + file->vn_aux;
        for (size_t i = 0; i < file->vn_cnt; i++) {
            const Elf64_Vernaux *version = (const void *)next;
            names_add(versions, strings + version->vna_name);
            next += version->vna_next;
        }
        at += file->vn_next;
    }
}

struct object object_read(const char *path)
{
    const char *image = map_file(path);
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    struct object object = {0};
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        const void *contents = image + section->sh_offset;
        const char *strings = image + sections[section->sh_link].sh_offset;
        if (section->sh_type == SHT_DYNSYM)
            read_exports(contents, section->sh_size, strings, &object.exports);
        else if (section->sh_type == SHT_DYNAMIC)
            read_needed(contents, strings, &object.needed);
        else if (section->sh_type == SHT_GNU_verneed)
            read_versions(contents, section->sh_info, strings, &object.needed_versions);
        else if (section->sh_type == SHT_GNU_verdef)
            object.defines_versions = true;
    }
    CHECK_MSG(object.exports.count > 0 && object.needed.count > 0, "%s is not a library", path);
    return object;
}
