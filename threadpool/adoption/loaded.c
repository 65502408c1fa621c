/* Looks into the shared libraries that the process has loaded. Call these without the GIL: a thread that lists the
 * libraries through ctypes, as threadpoolctl long did, waits for the GIL while it holds the loader's lock. */
#include "bridges.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#define IS_IMPORT(type) false
#endif

typedef struct dl_phdr_info Library;

static int append_path(Library *library, size_t size, void *stream)
{
    if (strchr(library->dlpi_name, '/')) /* not the program itself, or the kernel's */
        fwrite(library->dlpi_name, strlen(library->dlpi_name) + 1, 1, stream);
    return 0;
}

char *loaded_paths(size_t *size)
{
    char *paths = NULL;
    FILE *stream = open_memstream(&paths, size);
    if (stream) {
        dl_iterate_phdr(append_path, stream);
        fclose(stream);
    }
    return paths;
}

static int copy_if_named(Library *library, size_t size, void *arg)
{
    Library *wanted = arg;
    if (strcmp(library->dlpi_name, wanted->dlpi_name))
        return 0;
    *wanted = (Library){library->dlpi_addr, library->dlpi_name, library->dlpi_phdr, library->dlpi_phnum};
    return 1;
}

/* It has no segments if it is not loaded. */
static Library library_at(const char *path)
{
    Library library = {.dlpi_name = path};
    dl_iterate_phdr(copy_if_named, &library);
    return library;
}

static const ElfW(Phdr) *segment_of(const Library *library, unsigned type)
{
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == type)
            return &library->dlpi_phdr[i];
    return NULL;
}

static uintptr_t dynamic_entry(const Library *library, long tag)
{
    const ElfW(Phdr) *segment = segment_of(library, PT_DYNAMIC);
    if (segment)
        for (const ElfW(Dyn) *entry = (void *)(library->dlpi_addr + segment->p_vaddr); entry->d_tag; entry++)
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
    return 0;
}

/* The loader makes the whole pages of the RELRO segment read-only, once it has filled in the imports. */
static bool overwrite(const Library *library, void **import, void *replacement)
{
    uintptr_t page_size = sysconf(_SC_PAGESIZE), page = (uintptr_t)import & -page_size;
    const ElfW(Phdr) *relro = segment_of(library, PT_GNU_RELRO);
    uintptr_t start = relro ? library->dlpi_addr + relro->p_vaddr : 0;
    bool read_only = relro && page >= (start & -page_size) && page < ((start + relro->p_memsz) & -page_size);
    if (read_only && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE))
        return false;
    __atomic_store_n(import, replacement, __ATOMIC_RELEASE); /* other threads may be calling through it */
    if (read_only)
        mprotect((void *)page, page_size, PROT_READ);
    return true;
}

int loaded_redirect(const char *path, void *original, void *replacement)
{
    static const long tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD); /* waits until it is relocated, and keeps it meanwhile */
    if (!handle)
        return 0;
    Library library = library_at(path);
    int redirected = 0;
    for (int table = 0; table < 2; table++) {
        uintptr_t address = dynamic_entry(&library, tables[table][0]);
        size_t count = dynamic_entry(&library, tables[table][1]) / sizeof(ElfW(Rela));
        /* The loader has made the address absolute, unless the dynamic section is read-only. */
        const ElfW(Rela) *entries = (void *)(address < library.dlpi_addr ? library.dlpi_addr + address : address);
        for (size_t i = 0; i < count; i++) {
            void **import = (void **)(library.dlpi_addr + entries[i].r_offset);
            if (IS_IMPORT(ELF64_R_TYPE(entries[i].r_info)) && *import == original)
                redirected += overwrite(&library, import, replacement);
        }
    }
    dlclose(handle);
    return redirected;
}

uint64_t *loaded_find_variable(const char *path, uint64_t value, uint64_t beside)
{
    Library library = library_at(path);
    uint64_t *found = NULL;
    int matches = 0;
    for (int i = 0; i < library.dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library.dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        uintptr_t start = library.dlpi_addr + segment->p_vaddr;
        uint64_t *first = (void *)((start + 7) & -8), *end = (void *)((start + segment->p_memsz) & -8);
        for (uint64_t *word = first; word < end; word++) {
            if (*word != value)
                continue;
            bool near = false;
            for (uint64_t *other = word - 2; other <= word + 2; other++)
                near |= other >= first && other < end && *other == beside;
            matches += near;
            found = near ? word : found;
        }
    }
    return matches == 1 ? found : NULL;
}
