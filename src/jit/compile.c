/* Computes a kernel's key, and compiles the kernel with NVRTC into a cache entry. */
#include "jit/compile.h"

#include "jit/entry.h"
#include "util/hash.h"

#include <string.h>

enum { MAX_OPTIONS = 8, NO_CACHE_VERSION = 12090, NVRTC_OUT_OF_MEMORY = 1 };

static void write_options(const mj_target *target, const mj_spec *spec, mj_buffer *text)
{
    mj_buffer_printf(text,
                     "--gpu-architecture=%s --std=c++17 --device-as-default-execution-space "
                     "--ptxas-options=-v%s",
                     target->name, spec->lineinfo ? " --generate-line-info" : "");
}

moejit_status mj_kernel_key(const mj_templates *templates, const mj_target *target,
                            const mj_spec *spec, char key[MOEJIT_KEY_SIZE])
{
    mj_buffer text = {0};
    mj_buffer_printf(&text, "%s\n%s\n", templates->hash, spec->file);
    mj_spec_write(spec, &text);
    write_options(target, spec, &text);
    mj_sha256 hash = mj_sha256_start();
    mj_sha256_add(&hash, text.data, text.size);
    mj_sha256_finish(&hash, key, MOEJIT_KEY_SIZE);
    const moejit_status status = mj_buffer_status(&text);
    mj_buffer_free(&text);
    return status;
}

static mj_result run_compiler(const mj_nvrtc *nvrtc, mj_program program, const char *options)
{
    char words[MAX_OPTIONS][64];
    const char *list[MAX_OPTIONS];
    int count = 0;
    while (count < MAX_OPTIONS - 1 &&
           (options = mj_next_item(options, " ", words[count], sizeof *words))) {
        list[count] = words[count];
        count++;
    }
    /* From 12.9 on, NVRTC initializes the driver to use CUDA's own cache, unless it is told not to.
     * A host that forks afterwards could not use CUDA in its children. */
    if (nvrtc->version >= NO_CACHE_VERSION)
        list[count++] = "--no-cache";
    return nvrtc->nvrtcCompileProgram(program, count, list);
}

/* Fetches one of the compiler's outputs. The first error stays in `result`. */
static void fetch(mj_program program, mj_result (*get_size)(mj_program, size_t *),
                  mj_result (*get)(mj_program, char *), bool is_text, mj_buffer *out,
                  mj_result *result)
{
    size_t size = 0;
    mj_result own = get_size(program, &size);
    if (mj_buffer_extend(out, own ? 0 : size) && out->size)
        own = get(program, out->data);
    if (is_text && !own && !out->failed)
        out->size = strlen(out->data);
    *result = *result ? *result : own;
}

static moejit_status compile_sections(const mj_nvrtc *nvrtc, const mj_spec *spec,
                                      mj_buffer *sections)
{
    mj_program program;
    mj_result result = nvrtc->nvrtcCreateProgram(&program, sections[MJ_SECTION_SOURCE].data,
                                                 "specialized.cu", 0, NULL, NULL);
    if (!result) {
        result = run_compiler(nvrtc, program, sections[MJ_SECTION_OPTIONS].data);
        fetch(program, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog, true,
              &sections[MJ_SECTION_LOG], &result);
        fetch(program, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX, true, &sections[MJ_SECTION_PTX],
              &result);
        fetch(program, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN, false,
              &sections[MJ_SECTION_CUBIN], &result);
        nvrtc->nvrtcDestroyProgram(&program);
    }
    /* This gets its own status, or the tuner would conclude that the candidate can't be
     * compiled. */
    if (result == NVRTC_OUT_OF_MEMORY)
        return mj_fail(MOEJIT_ERR_NO_MEMORY, "NVRTC ran out of memory for %s", spec->name);
    MJ_TRY(mj_buffer_status(&sections[MJ_SECTION_LOG]));
    if (result)
        return mj_fail(MOEJIT_ERR_COMPILE, "NVRTC cannot compile %s (error %u):\n%s", spec->name,
                       result, sections[MJ_SECTION_LOG].size ? sections[MJ_SECTION_LOG].data : "");
    return MOEJIT_OK;
}

moejit_status mj_compile(const mj_nvrtc *nvrtc, const mj_templates *templates,
                         const mj_target *target, const mj_spec *spec, mj_buffer *entry)
{
    mj_buffer sections[MJ_SECTIONS] = {0};
    char key[MOEJIT_KEY_SIZE];
    mj_buffer_printf(&sections[MJ_SECTION_NAME], "%s", spec->name);
    write_options(target, spec, &sections[MJ_SECTION_OPTIONS]);

    moejit_status status = mj_buffer_status(&sections[MJ_SECTION_OPTIONS]);
    if (status == MOEJIT_OK)
        status = mj_kernel_key(templates, target, spec, key);
    if (status == MOEJIT_OK)
        status = mj_templates_render(templates, spec, &sections[MJ_SECTION_SOURCE]);
    if (status == MOEJIT_OK)
        status = compile_sections(nvrtc, spec, sections);
    if (status == MOEJIT_OK) {
        mj_entry_header header = {.compiler = (uint32_t)nvrtc->version,
                                  .threads = spec->threads,
                                  .shared_bytes = spec->shared_bytes};
        memcpy(header.key, key, sizeof header.key);
        memcpy(header.templates, templates->hash, sizeof header.templates);
        mj_append(header.target, sizeof header.target, "%s", target->name);
        status = mj_entry_build(header, sections, entry);
    }
    for (int i = 0; i < MJ_SECTIONS; i++)
        mj_buffer_free(&sections[i]);
    return status;
}
