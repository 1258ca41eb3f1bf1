/* A specialization: one template and the #defines that make a kernel of it. */
#pragma once

#include "util/buffer.h"

typedef struct mj_spec {
    const char *file; /* under kernel_templates/ */
    char name[160];   /* the kernel's symbol */
    uint32_t threads, shared_bytes;
    bool lineinfo;
    /* All but MJ_KERNEL, MJ_THREADS and MJ_SHARED_BYTES, which come from the fields above. */
    char defines[2560];
} mj_spec;

static inline void mj_define(mj_spec *spec, const char *name, uint64_t value)
{
    mj_append(spec->defines, sizeof spec->defines, "#define MJ_%s %zu\n", name, (size_t)value);
}

static inline void mj_define_text(mj_spec *spec, const char *name, const char *value)
{
    mj_append(spec->defines, sizeof spec->defines, "#define MJ_%s %s\n", name, value);
}

/* Appends all the #defines, which are the start of the specialized source. */
static inline void mj_spec_write(const mj_spec *spec, mj_buffer *text)
{
    mj_buffer_printf(text,
                     "#define MJ_KERNEL %s\n#define MJ_THREADS %u\n#define MJ_SHARED_BYTES %u\n%s",
                     spec->name, spec->threads, spec->shared_bytes, spec->defines);
}
