/* Reads the kernel templates, and expands their #includes into one source for NVRTC. */
#include "jit/templates.h"

#include "util/files.h"
#include "util/hash.h"

#include <string.h>

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

/* True for a line `#include "path"`. */
static bool included_path(const char *line, char *path, size_t size)
{
    static const char directive[] = "#include \"";
    return !strncmp(line, directive, strlen(directive)) &&
           mj_next_item(line + strlen(directive), "\"\n", path, size);
}

static size_t find(const mj_templates *templates, const char *path)
{
    size_t index = 0;
    while (index < templates->count && strcmp(templates->files[index].path, path) != 0)
        index++;
    return index;
}

static moejit_status read_template(mj_templates *templates, const char *folder, const char *name)
{
    char path[PATH_MAX];
    if (find(templates, name) < templates->count)
        return MOEJIT_OK;
    if (templates->count == MJ_MAX_TEMPLATES || !mj_path(path, "%s/%s", folder, name))
        return mj_fail(MOEJIT_ERR_INVALID, "too many templates in %s, or too long a path", folder);
    mj_buffer *owned = &templates->owned[templates->count];
    mj_buffer_append(owned, name, strlen(name) + 1);
    MJ_TRY(mj_read_file(path, MAX_TEMPLATE_BYTES, owned));
    templates->files[templates->count++] =
        (mj_template){owned->data, owned->data + strlen(name) + 1};
    return MOEJIT_OK;
}

/* Reads the folder's copy of each embedded template, and any further files that those include. */
static moejit_status read_folder(mj_templates *templates, const char *folder)
{
    char name[256];
    for (const mj_template *embedded = mj_embedded_templates; embedded->path; embedded++)
        MJ_TRY(read_template(templates, folder, embedded->path));
    for (size_t i = 0; i < templates->count; i++)
        for (const char *line = templates->files[i].text; *line; line = next_line(line))
            if (included_path(line, name, sizeof name))
                MJ_TRY(read_template(templates, folder, name));
    return MOEJIT_OK;
}

moejit_status mj_templates_open(mj_templates *templates, const char *folder)
{
    if (!folder) {
        for (; mj_embedded_templates[templates->count].path; templates->count++)
            templates->files[templates->count] = mj_embedded_templates[templates->count];
        memcpy(templates->hash, mj_embedded_hash, sizeof templates->hash);
        return MOEJIT_OK;
    }
    const moejit_status status = read_folder(templates, folder);
    if (status != MOEJIT_OK)
        return mj_fail(status, "the template folder is not usable: %s", moejit_last_error());
    mj_sha256 hash = mj_sha256_start();
    for (size_t i = 0; i < templates->count; i++) {
        mj_sha256_add_text(&hash, templates->files[i].path);
        mj_sha256_add_text(&hash, templates->files[i].text);
    }
    mj_sha256_finish(&hash, templates->hash, sizeof templates->hash);
    return MOEJIT_OK;
}

void mj_templates_close(mj_templates *templates)
{
    for (size_t i = 0; i < MJ_MAX_TEMPLATES; i++)
        mj_buffer_free(&templates->owned[i]);
}

static moejit_status render_file(const mj_templates *templates, const char *path, bool *seen,
                                 mj_buffer *source)
{
    const size_t index = find(templates, path);
    if (index == templates->count)
        return mj_fail(MOEJIT_ERR_COMPILE, "there is no template %s", path);
    if (seen[index])
        return MOEJIT_OK;
    seen[index] = true;

    mj_buffer_printf(source, "#line 1 \"%s\"\n", path);
    int number = 1;
    for (const char *line = templates->files[index].text; *line; line = next_line(line), number++) {
        char included[256];
        if (included_path(line, included, sizeof included)) {
            MJ_TRY(render_file(templates, included, seen, source));
            mj_buffer_printf(source, "#line %d \"%s\"\n", number + 1, path);
        } else {
            if (strncmp(line, "#pragma once", 12) != 0)
                mj_buffer_append(source, line, strcspn(line, "\n"));
            mj_buffer_append(source, "\n", 1);
        }
    }
    return MOEJIT_OK;
}

moejit_status mj_templates_render(const mj_templates *templates, const mj_spec *spec,
                                  mj_buffer *source)
{
    bool seen[MJ_MAX_TEMPLATES] = {0};
    mj_spec_write(spec, source);
    MJ_TRY(render_file(templates, spec->file, seen, source));
    return mj_buffer_status(source);
}
