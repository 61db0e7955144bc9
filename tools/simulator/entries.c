/* cuGetProcAddress, and the per-thread-stream exports. Both come from entries.def. */
#include "api.h"
#include "settings.h"

/* The table names symbols as the linker does, out of reach of cuda.h's renaming macros. */
#define DECLARE(identifier, symbol) API_EXPORT void identifier(void) __asm__(symbol);

/* A per-thread variant differs only in what the NULL stream means, so whatever its signature it
 * sets a flag, which api_enter takes, and jumps to the plain form. */
#define VARIANT(symbol, plain)                                                                     \
    __asm__(".pushsection .text\n"                                                                 \
            ".globl " symbol "\n"                                                                  \
            ".type " symbol ", @function\n" symbol ":\n"                                           \
            "endbr64\n"                                                                            \
            "movq api_per_thread_call@gottpoff(%rip), %r11\n"                                      \
            "movb $1, %fs:(%r11)\n"                                                                \
            "jmp " plain "@PLT\n"                                                                  \
            ".size " symbol ", . - " symbol "\n"                                                   \
            ".popsection");

#define PLAIN(name, abi, version) DECLARE(plain_##name##abi, #name #abi)
#define STREAMED(name, abi, version, suffix)                                                       \
    DECLARE(plain_##name##abi, #name #abi)                                                         \
    DECLARE(variant_##name##abi, #name #abi #suffix)                                               \
    VARIANT(#name #abi #suffix, #name #abi)
#include "entries.def"
#undef PLAIN
#undef STREAMED

static const struct entry {
    const char *name;
    int version;
    void (*plain)(void), (*per_thread)(void);
} entries[] = {
#define PLAIN(name, abi, version) {#name, version, plain_##name##abi, plain_##name##abi},
#define STREAMED(name, abi, version, suffix)                                                       \
    {#name, version, plain_##name##abi, variant_##name##abi},
#include "entries.def"
};

static const struct entry *find(const char *name, int version,
                                CUdriverProcAddressQueryResult *status)
{
    const struct entry *best = NULL;
    *status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const struct entry *entry = entries; entry < entries + COUNT_OF(entries); entry++) {
        if (entry->version > settings.driver_version || strcmp(entry->name, name) != 0)
            continue;
        if (entry->version <= version && (!best || entry->version > best->version))
            best = entry;
        *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    return best;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus)
{
    settings_load();
    REQUIRE(symbol && pfn && cudaVersion <= settings.driver_version &&
            flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CUdriverProcAddressQueryResult status;
    const struct entry *entry = find(symbol, cudaVersion, &status);
    *pfn = NULL;
    if (entry)
        *pfn = (void *)(flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? entry->per_thread
                                                                               : entry->plain);
    if (symbolStatus)
        *symbolStatus = status;
    return CUDA_SUCCESS;
}

#undef cuGetProcAddress
API_EXPORT CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion,
                                     cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(symbol, pfn, cudaVersion, flags, NULL));
    return *pfn ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
