/* A compiled kernel as the cache stores it: a header, then sections that each end in a NUL. */
#pragma once

#include "util/buffer.h"

#include <moejit/inspect.h>

enum { MJ_ENTRY_VERSION = 2, MJ_MAX_ENTRY_BYTES = 256 << 20 };

typedef enum mj_section {
    MJ_SECTION_NAME,
    MJ_SECTION_OPTIONS,
    MJ_SECTION_LOG, /* the compiler's, with ptxas's report */
    MJ_SECTION_SOURCE,
    MJ_SECTION_PTX,
    MJ_SECTION_CUBIN, /* empty for a compute_ target */
    MJ_SECTIONS,
} mj_section;

/* Its integers are little-endian. */
typedef struct mj_entry_header {
    char magic[8];
    uint64_t checksum; /* of everything after it */
    uint32_t version;
    uint32_t compiler; /* 13000 for NVRTC 13.0 */
    uint32_t threads, shared_bytes;
    char key[MOEJIT_KEY_SIZE - 1];
    char templates[MOEJIT_KEY_SIZE - 1]; /* their hash */
    char target[16];                     /* such as "sm_90a"; ends in a NUL */
    uint64_t sizes[MJ_SECTIONS];
} mj_entry_header;

/* Writes `header` and then the sections. It fills in the header's magic, version, sizes and
 * checksum itself. */
moejit_status mj_entry_build(mj_entry_header header, const mj_buffer sections[MJ_SECTIONS],
                             mj_buffer *entry);

/* Stores the checksum of an entry's contents in its header, which must be complete. */
void mj_entry_seal(mj_buffer *entry);

/* Checks what the header alone can show. */
moejit_status mj_entry_check_header(const mj_buffer *entry);

bool mj_is_key(const char *text, size_t length);

/* Checks a whole entry, and that it holds the kernel `key` unless that is NULL. The functions below
 * take only an entry that has passed this check, or that mj_entry_build() made. */
moejit_status mj_entry_check(const mj_buffer *entry, const char *key);

mj_entry_header mj_entry_header_of(const mj_buffer *entry);

/* `size` may be NULL. */
const char *mj_entry_section(const mj_buffer *entry, mj_section section, size_t *size);

/* Whether ptxas reported that it serialized the wgmma instructions. Such a kernel gives right
 * results, but is much slower. */
bool mj_entry_is_serialized(const mj_buffer *entry);

/* Appends the kernel's registers, spills, smem and so on, as lines of "name: value". */
void mj_entry_stats(const mj_buffer *entry, mj_buffer *text);
