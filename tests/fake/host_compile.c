/* Compiles a kernel's source for the CPU, into a shared library that is named after its hash. */
#include "host_compile.h"

#include "fake_build.h"
#include "util/files.h"
#include "util/hash.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char entry_points[] =
    "template <class P> P params_of(void (*)(P));\n"
    "using KernelParams = decltype(params_of(MJ_KERNEL));\n"
    "#pragma GCC visibility push(default)\n"
    "extern \"C\" const size_t param_bytes = sizeof(KernelParams);\n"
    "extern \"C\" void run(const void *p) { MJ_KERNEL(*static_cast<const KernelParams *>(p)); }\n"
    "#pragma GCC visibility pop\n";

/* Swaps the text of ptx/ for the plain primitives. The #line directives say whose text is whose. */
static void translate(const char *source, mj_buffer *out)
{
    bool in_ptx = false, swapped = false, has_base = false;
    mj_buffer_printf(out, "#include \"builtins.hpp\"\n");
    for (const char *line = source; *line;) {
        const size_t length = strcspn(line, "\n") + 1;
        if (!strncmp(line, "#line ", 6)) {
            const char *file = strchr(line, '"') + 1;
            const bool is_base = !strncmp(file, "base.cuh", 8) ||
                                 !strncmp(file, "portable.h", 10) ||
                                 !strncmp(file, "formats/elements.h", 18);
            in_ptx = !strncmp(file, "ptx/", 4);
            if (has_base && !is_base && !swapped)
                mj_buffer_printf(out, "#include \"primitives.hpp\"\n");
            swapped = swapped || (has_base && !is_base);
            has_base = has_base || !strncmp(file, "base.cuh", 8);
        }
        if (!in_ptx)
            mj_buffer_append(out, line, length);
        line += length;
    }
    mj_buffer_printf(out, "%s", entry_points);
}

static void name_after(const mj_buffer *text, char *name, size_t size)
{
    static const char *const headers[] = {"builtins.hpp", "primitives.hpp", "numbers.h",
                                          "threads.h"};
    mj_buffer all = {0};
    char path[PATH_MAX];
    mj_buffer_printf(&all, "%s%s", FAKE_COMPILER, text->data);
    for (size_t i = 0; i < MJ_COUNT(headers); i++)
        if (mj_path(path, "%s/%s", FAKE_SOURCE_DIR, headers[i]))
            mj_read_file(path, 1 << 20, &all);
    mj_sha256 hash = mj_sha256_start();
    mj_sha256_add(&hash, all.data, all.size);
    mj_sha256_finish(&hash, name, size);
    mj_buffer_free(&all);
}

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "fake driver: %s\n", what);
        abort();
    }
}

fake_code fake_host_compile(const char *source)
{
    mj_buffer text = {0}, command = {0};
    char name[33], library[PATH_MAX], cpp[PATH_MAX], fresh[PATH_MAX];
    translate(source, &text);
    name_after(&text, name, sizeof name);
    mj_path(library, "%s/%s.so", FAKE_KERNEL_DIR, name);
    mj_path(cpp, "%s/%s.cpp", FAKE_KERNEL_DIR, name);
    mj_path(fresh, "%s.%d", library, getpid());
    if (access(library, F_OK)) {
        mj_buffer_printf(&command, "%s -I'%s' '%s' -o '%s' -lgcc", FAKE_COMPILER, FAKE_SOURCE_DIR,
                         cpp, fresh);
        require(mj_replace_file(cpp, text.data, text.size) == MOEJIT_OK,
                "cannot write a kernel's source");
        require(!system(command.data) && !rename(fresh, library),
                command.data); /* NOLINT(cert-env33-c) */
    }
    mj_buffer_free(&command);
    mj_buffer_free(&text);

    dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL); /* kernels call back into it */
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    require(handle, handle ? "" : dlerror());
    fake_code code = {.param_bytes = *(const size_t *)dlsym(handle, "param_bytes")};
    *(void **)&code.run = dlsym(handle, "run");
    return code;
}
