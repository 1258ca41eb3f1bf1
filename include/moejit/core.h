/* Status codes, the library's version, and the types of numbers. */
#ifndef MOEJIT_CORE_H
#define MOEJIT_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define MOEJIT_API extern "C" __attribute__((visibility("default")))
#else
#define MOEJIT_API __attribute__((visibility("default")))
#endif

typedef enum moejit_status {
    MOEJIT_OK = 0,
    MOEJIT_ERR_INVALID = 1,     /* an argument breaks the call's contract */
    MOEJIT_ERR_UNSUPPORTED = 2, /* a valid request that this library or GPU can't serve */
    MOEJIT_ERR_NO_MEMORY = 3,   /* on the host or the device */
    MOEJIT_ERR_NO_DRIVER = 4,   /* no CUDA driver, or no such device */
    MOEJIT_ERR_NO_COMPILER = 5, /* a kernel must be compiled, and there is no usable NVRTC */
    MOEJIT_ERR_COMPILE = 6,     /* NVRTC refused a kernel; the message holds its log */
    MOEJIT_ERR_DRIVER = 7,      /* a driver call failed */
    MOEJIT_ERR_NOT_CACHED = 8,  /* the cache lacks a kernel, and this call may not compile it */
    MOEJIT_ERR_IO = 9,          /* a file can't be read or written */
    MOEJIT_ERR_CORRUPT = 10,    /* a file is truncated or inconsistent */
} moejit_status;

/* Why this thread's latest failed call failed. Valid until the thread's next call. A host
 * whose calls may move between threads uses reentrant.h instead. */
MOEJIT_API const char *moejit_last_error(void);

/* "major.minor.patch" */
MOEJIT_API const char *moejit_version(void);

typedef enum moejit_type {
    MOEJIT_TYPE_NONE = 0,
    MOEJIT_TYPE_BF16 = 1,
    MOEJIT_TYPE_F16 = 2,
    MOEJIT_TYPE_F32 = 3,
    MOEJIT_TYPE_E4M3 = 4, /* float8_e4m3fn */
    MOEJIT_TYPE_E2M1 = 5,
    MOEJIT_TYPE_E8M0 = 6, /* 2^(byte - 127); 255 is NaN */
    MOEJIT_TYPE_U8 = 7,
    MOEJIT_TYPE_I8 = 8, /* a signed byte (int8_t): for activations and tensors, never an element */
    MOEJIT_TYPE_I32 = 9,
    MOEJIT_TYPE_U32 = 10,
    MOEJIT_TYPE_I64 = 11,
    /* The elements of integer weights. Despite their names they are unsigned codes, and a weight is
     * its code minus a zero point, which by default is 2^(bits - 1). So MOEJIT_TYPE_INT8 is not
     * MOEJIT_TYPE_I8: its byte 128 means 0, and its byte 0 means -128. */
    MOEJIT_TYPE_INT1 = 12,
    MOEJIT_TYPE_INT2 = 13,
    MOEJIT_TYPE_INT4 = 14,
    MOEJIT_TYPE_INT5 = 15,
    MOEJIT_TYPE_INT6 = 16,
    MOEJIT_TYPE_INT8 = 17,
    MOEJIT_TYPE_INT3 = 18,
    MOEJIT_TYPE_INT7 = 19,
    /* Elements whose code picks a fixed value. */
    MOEJIT_TYPE_BINARY = 20,  /* -1 or 1 */
    MOEJIT_TYPE_TERNARY = 21, /* 2 bits: -1, 0, 1, or the 2 that GGUF's Q2_0 also allows */
    MOEJIT_TYPE_IQ4 = 22,     /* the 16 values of GGUF's IQ4_NL and IQ4_XS */
    /* The elements of GGUF's codebooks, whose vectors have 8 weights, or 4 for IQ3. A weight's code
     * is the index of its vector, under a top bit that is the weight's sign. For IQ1 that bit is
     * instead the sign of the whole vector's delta. */
    MOEJIT_TYPE_IQ1 = 23, /* of both IQ1_S and IQ1_M */
    MOEJIT_TYPE_IQ2XXS = 24,
    MOEJIT_TYPE_IQ2XS = 25,
    MOEJIT_TYPE_IQ2S = 26,
    MOEJIT_TYPE_IQ3XXS = 27,
    MOEJIT_TYPE_IQ3S = 28,
    /* Scales of less than a byte. */
    MOEJIT_TYPE_U4 = 29,
    MOEJIT_TYPE_ODD4 = 30, /* 2 * code + 1 */
    MOEJIT_TYPE_I6 = 31,   /* code - 32 */
} moejit_type;

/* "bf16", "int4" and so on; "unknown" for a value that is no moejit_type. */
MOEJIT_API const char *moejit_type_name(uint32_t type);

/* 0 for MOEJIT_TYPE_NONE and for a value that is no moejit_type. */
MOEJIT_API uint32_t moejit_type_bits(uint32_t type);

#endif
