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

/* Why this thread's latest failed call failed. Valid until the thread's next call. */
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
} moejit_type;

/* "bf16", "int4" and so on; "unknown" for a value that is no moejit_type. */
MOEJIT_API const char *moejit_type_name(uint32_t type);

/* 0 for MOEJIT_TYPE_NONE and for a value that is no moejit_type. */
MOEJIT_API uint32_t moejit_type_bits(uint32_t type);

#endif
