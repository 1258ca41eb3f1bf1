/* The kernel templates: embedded at build time, or read from a folder. */
#pragma once

#include "jit/spec.h"

#include <moejit/inspect.h>

typedef struct mj_template {
    const char *path, *text;
} mj_template;

/* tools/embed_templates.py writes these at build time. The table ends in a NULL path. The hash is
 * precomputed, because hashing the templates would take most of a start from a warm cache. */
extern const mj_template mj_embedded_templates[];
extern const char mj_embedded_hash[MOEJIT_KEY_SIZE];

enum { MJ_MAX_TEMPLATES = 128 };

typedef struct mj_templates {
    size_t count;
    mj_template files[MJ_MAX_TEMPLATES];
    mj_buffer owned[MJ_MAX_TEMPLATES]; /* for those read from a folder: the path, a NUL, the text */
    char hash[MOEJIT_KEY_SIZE];
} mj_templates;

/* `folder` may be NULL. Close the templates even if this fails. */
moejit_status mj_templates_open(mj_templates *templates, const char *folder);
void mj_templates_close(mj_templates *templates);

/* The specialized source as one file: the #defines, then each template it includes, once.
 * #line directives keep messages and --lineinfo pointing at the templates. */
moejit_status mj_templates_render(const mj_templates *templates, const mj_spec *spec,
                                  mj_buffer *source);
