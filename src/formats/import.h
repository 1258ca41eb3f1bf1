/* The interface of importers. An importer checks the shapes and types of a quantization tool's
 * tensors, names their format, and says where each value lies (see formats/field.h). It reads no
 * tensor's data, which may be on the GPU. */
#pragma once

#include "formats/format.h"
#include "formats/pack.h"

#include <moejit/pack.h>

typedef struct mj_import {
    moejit_source source;
    /* The source's sizes, widened so that products of them can't overflow, and the groups in a row.
     * A group of k or more weights is treated as a scale for the whole row. */
    uint64_t n, k, bits, groups;
    moejit_format format;
    mj_part part;
} mj_import;

/* Runs the origin's importer on `import->source`. */
moejit_status mj_import_source(mj_import *import);

moejit_status mj_import_compressed_tensors(mj_import *import);
moejit_status mj_import_unquantized(mj_import *import);
moejit_status mj_import_gptq(mj_import *import);
moejit_status mj_import_gptq_planes(mj_import *import);
moejit_status mj_import_awq(mj_import *import);
moejit_status mj_import_hqq(mj_import *import);
moejit_status mj_import_onnx(mj_import *import);
moejit_status mj_import_fp8(mj_import *import);
moejit_status mj_import_divided_fp8(mj_import *import);
moejit_status mj_import_mxfp4(mj_import *import);
moejit_status mj_import_nvfp4(mj_import *import);
moejit_status mj_import_gguf(mj_import *import);

/* Refuses, by name, a GGUF type that mj_import_gguf() can't read. It must pass before that runs. */
moejit_status mj_check_ggml_type(const moejit_source *source);

#define MJ_TYPE_SET(name) (1u << MOEJIT_TYPE_##name)
#define MJ_FLOATS (MJ_TYPE_SET(BF16) | MJ_TYPE_SET(F16) | MJ_TYPE_SET(F32))
#define MJ_WORDS (MJ_TYPE_SET(I32) | MJ_TYPE_SET(U32))
#define MJ_POWERS (MJ_TYPE_SET(E8M0) | MJ_TYPE_SET(U8))

/* Whether the tensor is [rows, columns]. Its rows and its columns may each be split over several
 * dimensions, and dimensions of 1 are ignored. */
bool mj_has_shape(const moejit_tensor *tensor, uint64_t rows, uint64_t columns);

/* Fails unless the tensor is present, has that shape, and has a type in the set `types`. The
 * message calls the tensor `role` if it has no name. */
moejit_status mj_expect(const moejit_tensor *tensor, const char *role, uint32_t types,
                        uint64_t rows, uint64_t columns);

/* Strides are in bits. */
mj_field mj_strided_field(const void *data, uint64_t bits, uint64_t row_stride,
                          uint64_t column_stride);

/* Checks, as mj_expect() does, that the tensor is [rows, columns] or else the transpose of that.
 * Either way, the field finds its numbers by row and column. */
moejit_status mj_dense_field(const moejit_tensor *tensor, const char *role, uint32_t types,
                             uint64_t rows, uint64_t columns, bool transposed, mj_field *field);

/* Sets the format's scales from a field of this type. Float scales that cover a whole row become
 * factors, unless the format has float zero points, which are stored in the scales' type. So set
 * the format's `zero` before calling this. */
void mj_set_scales(mj_import *import, mj_field field, uint32_t type);

/* Checks a float tensor [n, groups], or its transpose, and sets the scales from it. */
moejit_status mj_set_float_scales(mj_import *import, bool transposed);

/* Checks that the source's `global_scale` is one f32, and makes it the factor of every row. */
moejit_status mj_set_global_scale(mj_import *import, mj_factor_kind kind);

/* Checks a tensor [n, groups] of the scales' type, and sets the zero points from it. */
moejit_status mj_set_float_zeros(mj_import *import);

void mj_reshape(moejit_tensor *tensor, uint64_t rows, uint64_t columns);

/* Reshapes a tensor that is one run of rows * columns numbers, and leaves any other as it is. */
void mj_unflatten(moejit_tensor *tensor, uint64_t rows, uint64_t columns);
