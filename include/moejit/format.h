/* How weights are quantized, and how an expert's matrix lies in memory. */
#ifndef MOEJIT_FORMAT_H
#define MOEJIT_FORMAT_H

#include <moejit/core.h>

/* How a code becomes a weight. Here q is the code, s its group's scale and z its group's zero point
 * or offset. */
typedef enum moejit_zero {
    MOEJIT_ZERO_NONE = 0,   /* s * value(q) */
    MOEJIT_ZERO_INT = 1,    /* s * (q - z), where z is a u8 */
    MOEJIT_ZERO_FLOAT = 2,  /* s * (q - z), where z has the scale's type */
    MOEJIT_ZERO_OFFSET = 3, /* s * q + z, where z has the scale's type */
} moejit_zero;

enum {
    /* Each row is also multiplied by an f32: a per-row, per-tensor or global scale. */
    MOEJIT_FORMAT_FACTOR = 1,
    /* GPTQ's act-order: the columns of a group are not adjacent. Each packed expert stores its
     * columns sorted by group, along with that permutation of K. */
    MOEJIT_FORMAT_ACT_ORDER = 2,
};

/* Scales of type u8, i8, u4, odd4 or i6 are those of GGUF's K-quants and i-quants. Each is
 * multiplied by an f16 super-scale that this many weights share, and each offset by a second such
 * f16, the super-zero. */
#define MOEJIT_SUPER_GROUP 256

typedef struct moejit_format {
    uint32_t element;     /* a moejit_type */
    uint32_t scale;       /* a moejit_type; none if the groups have no scales */
    uint32_t group;       /* weights along K per group, a multiple of 16; 0 is the whole row */
    uint32_t zero;        /* a moejit_zero */
    uint32_t flags;       /* MOEJIT_FORMAT_* */
    uint32_t reserved[3]; /* zero */
} moejit_format;

#define MOEJIT_FORMAT_NAME_SIZE 64

/* Reads a name such as "int4-g128", "mxfp4", "q4_k" or "int8-g64-f16-zp": docs/formats.md. */
MOEJIT_API moejit_status moejit_format_parse(const char *name, moejit_format *format);

/* Writes the name that moejit_format_parse() reads back. */
MOEJIT_API moejit_status moejit_format_name(const moejit_format *format,
                                            char name[MOEJIT_FORMAT_NAME_SIZE]);

/* If you store packed weights, store their layout with them. Later releases may add layouts, but
 * never change these. */
typedef enum moejit_layout {
    MOEJIT_LAYOUT_ROW_MAJOR = 1,      /* [n, k], read in place */
    MOEJIT_LAYOUT_PACKED_V1 = 2,      /* from moejit_pack(), for 16- and 32-bit activations */
    MOEJIT_LAYOUT_COLUMN_MAJOR = 3,   /* [k, n], read in place */
    MOEJIT_LAYOUT_PACKED_8BIT_V1 = 4, /* from moejit_pack(), for 8-bit activations */
    MOEJIT_LAYOUT_PACKED_8BIT_V2 = 5, /* likewise, but faster for e2m1, whose bytes alone differ */
} moejit_layout;

/* One expert's weights W, for y = x * transpose(W). The format of weights that are read in place is
 * only an element: bf16, f16, f32, e4m3, or e2m1 with the first of two codes in a byte's low
 * nibble. The GEMM's descriptor states their scales. */
typedef struct moejit_matrix {
    moejit_format format;
    uint32_t layout; /* a moejit_layout */
    uint32_t n, k;   /* output features, input features */
    /* 1 asks moejit_pack() to interleave a source that has all of gate's rows and then all of up's,
     * so that the packed rows go gate, up, gate, up. Keep it set in the matrix that you give to a
     * layer. Leave it 0 if the source's rows alternate already, which is what the field of the same
     * name in moejit_checkpoint_info reports: that one describes a file, and requests nothing. */
    uint32_t interleaved;
    uint32_t reserved[4]; /* zero */
} moejit_matrix;

/* The bytes of one expert. It returns 0 if the matrix is not valid, and moejit_last_error() says
 * why. A packed expert holds no pointers, so it may be copied anywhere, and its size is a
 * multiple of 16. */
MOEJIT_API uint64_t moejit_matrix_bytes(const moejit_matrix *matrix);

#endif
