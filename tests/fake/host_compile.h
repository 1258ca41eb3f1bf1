#pragma once

#include <stddef.h>

typedef struct fake_code {
    void (*run)(const void *params);
    size_t param_bytes;
} fake_code;

/* Compiles specialized source with the host's C++ compiler, or finds it in the build folder.
 * Aborts if it doesn't compile. */
fake_code fake_host_compile(const char *source);
