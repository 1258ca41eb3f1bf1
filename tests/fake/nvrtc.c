/* The fake NVRTC. A "cubin" is the source itself, which the fake driver compiles if it must run it.
 * FAKE_NVRTC_VERSION, such as 12080, sets its version. */
#include "cuda/nvrtc.h"
#include "fake.h"

#include <stdlib.h>
#include <string.h>

/* The fake driver defines this, if the program links it. */
__attribute__((weak)) fake_controls fake;

#define DECLARE(name, parameters) mj_result name parameters;
MJ_NVRTC_FUNCTIONS(DECLARE)

static const int archs[] = {70, 75, 80, 86, 87, 89, 90, 100, 103, 107, 120, 121};

static const char *source_of(mj_program program)
{
    return (const char *)program;
}

/* A line `#error ...` stands for anything that a compiler would refuse. */
static const char *log_of(mj_program program)
{
    return strstr(source_of(program), "\n#error") ? "fake NVRTC: #error directive" : "";
}

mj_result nvrtcVersion(int *major, int *minor)
{
    const char *wanted = getenv("FAKE_NVRTC_VERSION");
    const int version = wanted ? (int)strtol(wanted, NULL, 10) : 13000;
    *major = version / 1000;
    *minor = version % 1000 / 10;
    return 0;
}

mj_result nvrtcGetNumSupportedArchs(int *count)
{
    *count = MJ_COUNT(archs);
    return 0;
}

mj_result nvrtcGetSupportedArchs(int *list)
{
    memcpy(list, archs, sizeof archs);
    return 0;
}

mj_result nvrtcCreateProgram(mj_program *program, const char *source, const char *name, int count,
                             const char *const *headers, const char *const *names)
{
    FAKE_MAY_FAIL();
    *program = (mj_program)strdup(source);
    return !*program;
}

mj_result nvrtcDestroyProgram(mj_program *program)
{
    free(*program);
    return 0;
}

mj_result nvrtcCompileProgram(mj_program program, int count, const char *const *options)
{
    FAKE_MAY_FAIL();
    return log_of(program)[0] ? 6 : 0;
}

#define OUTPUT(name, text)                                                                         \
    mj_result nvrtcGet##name##Size(mj_program program, size_t *size)                               \
    {                                                                                              \
        FAKE_MAY_FAIL();                                                                           \
        *size = strlen(text) + 1;                                                                  \
        return 0;                                                                                  \
    }                                                                                              \
    mj_result nvrtcGet##name(mj_program program, char *to)                                         \
    {                                                                                              \
        FAKE_MAY_FAIL();                                                                           \
        memcpy(to, text, strlen(text) + 1);                                                        \
        return 0;                                                                                  \
    }
OUTPUT(ProgramLog, log_of(program))
OUTPUT(PTX, "// fake PTX\n")
OUTPUT(CUBIN, source_of(program))
