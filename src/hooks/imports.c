#include "hooks/imports.h"

#include "base/message.h"
#include "driver/loader.h"
#include "hooks/detour.h"
#include "hooks/table.h"
#include "hooks/unknown.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct dynamic {
    const Elf64_Sym *symbols;
    const char *strings;
    size_t string_bytes;
    const Elf64_Rela *tables[2];
    size_t table_bytes[2];
    size_t relative_count; /* at the start of the first table; they name no symbol */
};

/* How many objects have been dealt with. The loader appends, so only an unload changes that. */
struct progress {
    size_t done;
    unsigned long long unloads;
};

struct walk {
    struct progress *progress;
    size_t at, begin, end;
    bool (*visit)(const struct dl_phdr_info *object); /* false ends the walk */
};

typedef bool (*import_visitor)(const struct dl_phdr_info *object, const char *name,
                               const Elf64_Rela *relocation);

/* How many objects were loaded before the first with RTLD_DEEPBIND, or 0 if there has been none. */
static atomic_size_t bound_in_order;

static struct dynamic read_dynamic(const Elf64_Dyn *entry, Elf64_Addr base)
{
    struct dynamic dynamic = {0};
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        Elf64_Xword value = entry->d_un.d_val;
        /* The loader relocates these in place, unless the section is read-only. */
        const void *address = (const void *)(value < base ? base + value : value);
        if (entry->d_tag == DT_SYMTAB)
            dynamic.symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            dynamic.strings = address;
        else if (entry->d_tag == DT_STRSZ)
            dynamic.string_bytes = value;
        else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
            dynamic.tables[entry->d_tag == DT_JMPREL] = address;
        else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
            dynamic.table_bytes[entry->d_tag == DT_PLTRELSZ] = value;
        else if (entry->d_tag == DT_RELACOUNT)
            dynamic.relative_count = value;
    }
    return dynamic;
}

static const Elf64_Phdr *segment_of(const struct dl_phdr_info *object, Elf64_Word type)
{
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    }
    return NULL;
}

static const Elf64_Dyn *dynamic_section(const struct dl_phdr_info *object)
{
    const Elf64_Phdr *segment = segment_of(object, PT_DYNAMIC);
    return segment ? (const Elf64_Dyn *)(object->dlpi_addr + segment->p_vaddr) : NULL;
}

static bool each_import(const struct dl_phdr_info *object, import_visitor visit)
{
    struct dynamic dynamic = read_dynamic(dynamic_section(object), object->dlpi_addr);
    for (int table = 0; table < 2 && dynamic.symbols && dynamic.strings; table++) {
        size_t count = dynamic.tables[table] ? dynamic.table_bytes[table] / sizeof(Elf64_Rela) : 0;
        for (size_t i = table ? 0 : dynamic.relative_count; i < count; i++) {
            const Elf64_Rela *relocation = &dynamic.tables[table][i];
            const Elf64_Sym *symbol = &dynamic.symbols[ELF64_R_SYM(relocation->r_info)];
            if (symbol->st_shndx == SHN_UNDEF &&
                !visit(object, dynamic.strings + symbol->st_name, relocation))
                return false;
        }
    }
    return true;
}

/* The loader runs these one at a time, which guards the progress. */
static int visit_new_object(struct dl_phdr_info *object, size_t size, void *state)
{
    (void)size;
    struct walk *walk = state;
    if (walk->progress->unloads != object->dlpi_subs)
        *walk->progress = (struct progress){0, object->dlpi_subs};
    if (walk->at++ < walk->progress->done || walk->at <= walk->begin || walk->at > walk->end)
        return 0;
    walk->progress->done = walk->at;
    return !walk->visit(object);
}

/* Reads the driver's names itself: dlsym could wait for a constructor that is held at the gate. */
static bool driver_has(const char *name)
{
    const struct link_map *driver = loader_driver();
    struct dynamic dynamic = read_dynamic(driver->l_ld, driver->l_addr);
    return dynamic.strings && memmem(dynamic.strings, dynamic.string_bytes, name, strlen(name) + 1);
}

static bool is_known(const struct dl_phdr_info *object, const char *name,
                     const Elf64_Rela *relocation)
{
    (void)object;
    (void)relocation;
    if (!table_is_driver_name(name) || table_find(name) || table_is_harmless(name) ||
        !driver_has(name))
        return true;
    unknown_report(name);
    return false;
}

static bool is_named(const struct dl_phdr_info *object, const char *start)
{
    return !strncmp(basename(object->dlpi_name), start, strlen(start));
}

/* These can hand a range's physical pages to a device with no call to CUDA. */
static bool registers_pages_itself(const struct dl_phdr_info *object)
{
    return is_named(object, "libgdrapi.so") ||
           (is_named(object, "libibverbs.so") && !access("/dev/infiniband", F_OK));
}

static int stop_if_it_registers(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    return registers_pages_itself(object);
}

bool imports_can_register_pages(void)
{
    return dl_iterate_phdr(stop_if_it_registers, NULL);
}

static bool audit_object(const struct dl_phdr_info *object)
{
    if (registers_pages_itself(object)) {
        MESSAGE_ONCE("%s can register GPU memory unseen: for safety, data stays where it is first "
                     "placed",
                     basename(object->dlpi_name));
        return false;
    }
    return each_import(object, is_known);
}

bool imports_are_known(void)
{
    static struct progress progress;
    return !dl_iterate_phdr(visit_new_object,
                            &(struct walk){&progress, 0, 0, SIZE_MAX, audit_object});
}

static const void *replacement_for(const char *name)
{
    const struct entry *entry = table_is_driver_name(name) ? table_find(name) : NULL;
    if (entry)
        return (const void *)entry->wrapper;
    if (!strcmp(name, "dlopen"))
        return detour_dlopen;
    return strcmp(name, "dlsym") ? NULL : detour_dlsym;
}

/* A pointer in the library's data is the library's to change, and it may have done so. */
static bool holds_driver_address(const void *const *slot, const char *name)
{
    const struct entry *entry = table_find(name);
    if (entry)
        return *slot == (const void *)table_known_real(entry);
    return *slot == (const void *)loader_dlsym() || *slot == (const void *)loader_dlopen();
}

static bool rebind_import(const struct dl_phdr_info *object, const char *name,
                          const Elf64_Rela *relocation)
{
    const void *replacement = replacement_for(name);
    const void **slot = (const void **)(object->dlpi_addr + relocation->r_offset);
    Elf64_Xword type = ELF64_R_TYPE(relocation->r_info);
    if (!replacement || relocation->r_addend || *slot == replacement ||
        !(type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT ||
          (type == R_X86_64_64 && holds_driver_address(slot, name))))
        return true;
    /* The loader protects the whole pages of this segment once it has filled them in. */
    const Elf64_Phdr *relro = segment_of(object, PT_GNU_RELRO);
    uintptr_t mask = -(uintptr_t)getpagesize(), page = (uintptr_t)slot & mask;
    uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0;
    bool sealed = relro && page >= (start & mask) && page < ((start + relro->p_memsz) & mask);
    if (sealed && mprotect((void *)page, 1, PROT_READ | PROT_WRITE))
        return true;
    __atomic_store_n(slot, replacement, __ATOMIC_RELAXED);
    if (sealed)
        mprotect((void *)page, 1, PROT_READ);
    return true;
}

static int count_object(struct dl_phdr_info *object, size_t size, void *count)
{
    (void)object;
    (void)size;
    ++*(size_t *)count;
    return 0;
}

static size_t count_objects(void)
{
    size_t count = 0;
    dl_iterate_phdr(count_object, &count);
    return count;
}

static bool rebind_object(const struct dl_phdr_info *object)
{
    return is_named(object, "libcuda.so") || each_import(object, rebind_import);
}

void imports_expect_deep_binding(void)
{
    size_t none = 0;
    atomic_compare_exchange_strong(&bound_in_order, &none, count_objects());
}

void imports_rebind(void)
{
    static struct progress progress;
    size_t first = atomic_load_explicit(&bound_in_order, memory_order_relaxed);
    if (!first)
        return;
    /* An object is listed before it is relocated. dlsym waits for the loader, so those counted
     * before it are complete after it. */
    size_t complete = count_objects();
    table_resolve();
    loader_dlsym()(RTLD_DEFAULT, "dlsym");
    dl_iterate_phdr(visit_new_object, &(struct walk){&progress, 0, first, complete, rebind_object});
}
