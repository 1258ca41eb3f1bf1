/* What fuzz targets share. tests/fuzz/run builds and runs them. */
#pragma once

#include "util/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A promise of the code under test: breaking it is a finding. */
#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition))
_Noreturn void fuzz_fail(const char *what);

/* Whether a call succeeded. A refusal must give a reason, which is then cleared. */
bool fuzz_ok(moejit_status status);

/* The same, for a call that every seed must pass, so that seeds can't go stale unnoticed. */
bool fuzz_accepts(moejit_status status);

/* A scratch folder, which is removed at exit. */
const char *fuzz_folder(void);

/* Writes a file in that folder, or with NULL `data` removes it. Returns its path, which is valid
 * until the next call. */
const char *fuzz_write(const char *name, const void *data, size_t size);

/* The input up to a NUL, as a string to free(). */
char *fuzz_string(const uint8_t *data, size_t size);

/* Reads both ends of a range, for the sanitizer to judge. */
void fuzz_touch(const void *data, size_t size);

/* Opens a checkpoint, and takes it through every call that reads it. */
void fuzz_checkpoint(const char *path);
