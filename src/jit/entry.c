/* Builds, checks and reads the cache's entry for a kernel. */
#include "jit/entry.h"

#include "util/hash.h"

#include <ctype.h>
#include <string.h>

static const char magic[8] = "moejitK\n";

static uint64_t checksum_of(const mj_buffer *entry)
{
    const size_t skipped = offsetof(mj_entry_header, version);
    return mj_checksum(entry->data + skipped, entry->size - skipped);
}

moejit_status mj_entry_build(mj_entry_header header, const mj_buffer sections[MJ_SECTIONS],
                             mj_buffer *entry)
{
    memcpy(header.magic, magic, sizeof magic);
    header.version = MJ_ENTRY_VERSION;
    for (int i = 0; i < MJ_SECTIONS; i++)
        header.sizes[i] = sections[i].size;
    mj_buffer_append(entry, &header, sizeof header);
    for (int i = 0; i < MJ_SECTIONS; i++) {
        MJ_TRY(mj_buffer_status(&sections[i]));
        mj_buffer_append(entry, sections[i].data, sections[i].size);
        mj_buffer_append(entry, "", 1);
    }
    MJ_TRY(mj_buffer_status(entry));
    mj_entry_seal(entry);
    return MOEJIT_OK;
}

void mj_entry_seal(mj_buffer *entry)
{
    const uint64_t checksum = checksum_of(entry);
    memcpy(entry->data + offsetof(mj_entry_header, checksum), &checksum, sizeof checksum);
}

mj_entry_header mj_entry_header_of(const mj_buffer *entry)
{
    mj_entry_header header;
    memcpy(&header, entry->data, sizeof header);
    return header;
}

bool mj_is_key(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!text[i] || !strchr("0123456789abcdef", text[i]))
            return false;
    return length == MOEJIT_KEY_SIZE - 1;
}

moejit_status mj_entry_check_header(const mj_buffer *entry)
{
    if (entry->size < sizeof(mj_entry_header) || memcmp(entry->data, magic, sizeof magic) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it has no header");
    const mj_entry_header header = mj_entry_header_of(entry);
    if (header.version != MJ_ENTRY_VERSION)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "its format is version %u, not %d", header.version,
                       MJ_ENTRY_VERSION);
    if (!mj_is_key(header.key, sizeof header.key) ||
        !mj_is_key(header.templates, sizeof header.templates) ||
        header.target[sizeof header.target - 1])
        return mj_fail(MOEJIT_ERR_CORRUPT, "its header is damaged");
    return MOEJIT_OK;
}

moejit_status mj_entry_check(const mj_buffer *entry, const char *key)
{
    MJ_TRY(mj_entry_check_header(entry));
    const mj_entry_header header = mj_entry_header_of(entry);
    if (header.checksum != checksum_of(entry))
        return mj_fail(MOEJIT_ERR_CORRUPT, "its checksum is wrong");
    if (key && memcmp(header.key, key, sizeof header.key) != 0)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it holds another kernel");
    size_t at = sizeof header;
    for (int i = 0; i < MJ_SECTIONS; i++) {
        if (header.sizes[i] >= entry->size - at || entry->data[at + header.sizes[i]])
            return mj_fail(MOEJIT_ERR_CORRUPT, "its section %d overruns", i);
        at += header.sizes[i] + 1;
    }
    return at == entry->size ? MOEJIT_OK : mj_fail(MOEJIT_ERR_CORRUPT, "bytes follow its end");
}

const char *mj_entry_section(const mj_buffer *entry, mj_section section, size_t *size)
{
    const mj_entry_header header = mj_entry_header_of(entry);
    const char *start = entry->data + sizeof header;
    for (mj_section i = 0; i < section; i++)
        start += header.sizes[i] + 1;
    if (size)
        *size = header.sizes[section];
    return start;
}

bool mj_entry_is_serialized(const mj_buffer *entry)
{
    return strstr(mj_entry_section(entry, MJ_SECTION_LOG, NULL), "instructions are serialized");
}

/* ptxas writes each figure before its unit, as in "Used 72 registers". */
static void append_figure(mj_buffer *text, const char *name, const char *log, const char *unit)
{
    const char *end = strstr(log, unit), *start = end;
    while (start && start > log && isdigit((unsigned char)start[-1]))
        start--;
    if (start != end)
        mj_buffer_printf(text, "%s: %.*s\n", name, (int)(end - start), start);
    else
        mj_buffer_printf(text, "%s: unknown\n", name);
}

void mj_entry_stats(const mj_buffer *entry, mj_buffer *text)
{
    const mj_entry_header header = mj_entry_header_of(entry);
    const char *log = mj_entry_section(entry, MJ_SECTION_LOG, NULL);
    const char *used = strstr(log, "Used ");
    mj_buffer_printf(text,
                     "kernel: %s\nkey: %.32s\ncompiler: NVRTC %u.%u\noptions: %s\nthreads: %u\n",
                     mj_entry_section(entry, MJ_SECTION_NAME, NULL), header.key,
                     header.compiler / 1000, header.compiler % 1000 / 10,
                     mj_entry_section(entry, MJ_SECTION_OPTIONS, NULL), header.threads);
    append_figure(text, "registers", used ? used : "", " registers");
    append_figure(text, "stack bytes", log, " bytes stack frame");
    append_figure(text, "spill store bytes", log, " bytes spill stores");
    append_figure(text, "spill load bytes", log, " bytes spill loads");
    mj_buffer_printf(text, "shared memory bytes: %u\ncubin bytes: %zu\n", header.shared_bytes,
                     (size_t)header.sizes[MJ_SECTION_CUBIN]);
    if (mj_entry_is_serialized(entry))
        mj_buffer_printf(text, "warning: ptxas serialized the MMAs\n");
}
