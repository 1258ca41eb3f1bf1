/* An export: winners, and perhaps kernels, in one file that carries them to another cache.
 *
 *     moejit export 1
 *     winner 612          each line is followed by so many bytes, as the cache holds them
 *     kernel 250113
 *     end
 *
 * It holds no paths. Where an item goes follows from what it says of itself. */
#pragma once

#include "jit/jit.h"

#define MJ_MAX_EXPORT_BYTES (8ul << 30)

void mj_export_begin(mj_buffer *export);
void mj_export_add(mj_buffer *export, bool is_winner, const mj_buffer *contents);
void mj_export_end(mj_buffer *export);

typedef struct mj_imported {
    uint64_t winners, kernels; /* that were written */
    uint64_t present;          /* the cache had them already */
    uint64_t outdated;         /* winners of other templates, where the cache has a current one */
} mj_imported;

/* Writes nothing unless all of the export is sound. */
moejit_status mj_import_export(const mj_jit *jit, const char *data, size_t size,
                               mj_imported *counts);
