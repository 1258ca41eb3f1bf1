/* Packing: from a checkpoint's own tensors to a layout that every kernel family reads, and back. */
#ifndef MOEJIT_PACK_H
#define MOEJIT_PACK_H

#include <moejit/context.h>
#include <moejit/format.h>

/* A dense row-major tensor. It is absent while `data` is NULL. */
typedef struct moejit_tensor {
    const void *data;
    const char *name; /* for messages; may be NULL */
    uint32_t type;    /* a moejit_type */
    uint32_t rank;    /* at most 4 */
    uint64_t shape[4];
} moejit_tensor;

/* The quantization tool whose layout the tensors have. docs/checkpoints.md lists the tensors and
 * options of each origin. */
typedef enum moejit_origin {
    MOEJIT_ORIGIN_COMPRESSED_TENSORS = 1, /* integers, packed or one to a byte */
    MOEJIT_ORIGIN_UNQUANTIZED = 2,        /* bf16, f16 or f32 [n, k] */
    MOEJIT_ORIGIN_UNQUANTIZED_KN = 3,     /* bf16, f16 or f32 [k, n] */
    MOEJIT_ORIGIN_GPTQ_V1 = 4,
    MOEJIT_ORIGIN_GPTQ_V2 = 5,
    MOEJIT_ORIGIN_AWQ = 6, /* the GEMM layout */
    MOEJIT_ORIGIN_HQQ = 7,
    MOEJIT_ORIGIN_ONNX_MATMUL_NBITS = 8,
    MOEJIT_ORIGIN_ONNX_QMOE = 9,
    MOEJIT_ORIGIN_FP8 = 10,   /* with float scales, or E8M0 ones (MXFP8) */
    MOEJIT_ORIGIN_MXFP4 = 11, /* in the order of gpt-oss, not of GGUF */
    MOEJIT_ORIGIN_NVFP4_MODELOPT = 12,
    MOEJIT_ORIGIN_NVFP4_COMPRESSED_TENSORS = 13,
    MOEJIT_ORIGIN_GGUF = 14,
    MOEJIT_ORIGIN_FP8_DIVIDED = 15, /* GPTQModel's: the weights are divided by f32 scales */
    MOEJIT_ORIGIN_GPTQ_PLANES = 16, /* GPTQModel's gptq_p: version 2, in bit planes */
} moejit_origin;

#define MOEJIT_ALL_ROWS UINT32_MAX

typedef struct moejit_range {
    uint32_t first, count; /* a count of 0 means all the rest */
} moejit_range;

/* One matrix as its quantization tool stored it. An option or a tensor that the origin lacks is
 * refused. */
typedef struct moejit_source {
    uint32_t struct_size;
    uint32_t origin; /* a moejit_origin */
    uint32_t n, k;
    uint32_t bits;       /* of integer codes */
    uint32_t group;      /* weights along K per scale; 0 is the whole row */
    uint32_t block_rows; /* FP8: rows per scale, or MOEJIT_ALL_ROWS; default 1 */
    uint32_t swizzled;   /* FP8: 1 if the scales are in the 32_4_4 swizzle */
    uint32_t ggml_type;  /* GGUF: the tensor's type id */
    uint32_t hqq_axis0;  /* HQQ: 1 if quantized along axis 0, which is refused */
    moejit_tensor codes, scales, zeros;
    moejit_tensor group_index;  /* act-order: i32 [k] */
    moejit_tensor global_scale; /* one f32: NVFP4's, or the optional `.scale` of a GGUF tensor */
    /* The rows and columns to pack; by default all. `columns` must start where a group does. */
    moejit_range rows, columns;
    /* FP8, MXFP4 and NVFP4: 1 if `codes` and `scales` have the inputs first, as [k, n] does. */
    uint32_t transposed;
    uint32_t reserved;
} moejit_source;

#define MOEJIT_MAX_PARTS 2

/* Checks the parts, which are stacked along N (gate, then up), and describes the packed matrix.
 * It reads no tensor's data, so it takes any `group_index` to mean act-order; leave out one that is
 * already in order. Before packing, you may set the matrix's `interleaved`, as a layer needs, and
 * change its layout for 8-bit activations: to MOEJIT_LAYOUT_PACKED_8BIT_V2 if the element is e2m1,
 * and otherwise to MOEJIT_LAYOUT_PACKED_8BIT_V1. */
MOEJIT_API moejit_status moejit_describe(const moejit_source *parts, uint32_t count,
                                         moejit_matrix *matrix);

/* For tensor parallelism: finds a rank's shard of an expert's width, given the whole `down` matrix.
 * Pass the range as the `columns` of down's source, and as the `rows` of gate's and up's. Shards
 * are made of whole groups, so their sizes may differ. */
MOEJIT_API moejit_status moejit_shard(const moejit_matrix *down, uint32_t rank, uint32_t ranks,
                                      moejit_range *width);

typedef struct moejit_pack_args {
    uint32_t struct_size;
    uint32_t part_count; /* default 1 */
    const moejit_source *parts;
    void *packed;          /* must not overlap the tensors */
    uint64_t packed_bytes; /* at least moejit_matrix_bytes() */
    /* NULL packs host memory on this thread. A context packs device memory, to the same bytes, on
     * `stream`; it waits for the stream only to read a `group_index`. */
    moejit_context *context;
    void *stream;
    const moejit_matrix *matrix; /* what to pack to; default: as moejit_describe() gives it */
} moejit_pack_args;

/* Packs one expert. */
MOEJIT_API moejit_status moejit_pack(const moejit_pack_args *args);

/* The plain form of any format: dense host arrays, with G groups and S super-groups in a row.
 * Arrays that the format lacks are ignored. */
typedef struct moejit_plain {
    uint32_t struct_size;
    uint32_t reserved;
    void *codes;            /* [n, k]: moejit_type_bits() each, rounded up to bytes */
    void *scales;           /* [n, G] */
    void *zeros;            /* [n, G] */
    uint16_t *super_scales; /* f16 [n, S] */
    uint16_t *super_zeros;  /* f16 [n, S] */
    float *factors;         /* [n] */
    int32_t *group_index;   /* [k]: each column's group */
} moejit_plain;

/* Both work on host memory, and each undoes the other. Rows are in their packed order. */
MOEJIT_API moejit_status moejit_pack_plain(const moejit_matrix *matrix, const moejit_plain *plain,
                                           void *packed, uint64_t packed_bytes);
MOEJIT_API moejit_status moejit_unpack(const moejit_matrix *matrix, const void *packed,
                                       uint64_t packed_bytes, const moejit_plain *plain);

/* Dequantizes one packed matrix in host memory to the f32 [n, k] that the reference multiplies by.
 * Columns are in the source's order, even with act-order. Rows are in their packed order. */
MOEJIT_API moejit_status moejit_dequantize(const moejit_matrix *matrix, const void *packed,
                                           uint64_t packed_bytes, float *weights);

#endif
