/* The calls of reentrant.h. */
#include "util/twins.h"

MJ_DEFINE_TWIN(moejit_format_parse, (name, format), const char *name, moejit_format *format)
MJ_DEFINE_TWIN(moejit_format_name, (format, name), const moejit_format *format,
               char name[MOEJIT_FORMAT_NAME_SIZE])
MJ_DEFINE_TWIN(moejit_context_create, (options, context), const moejit_context_options *options,
               moejit_context **context)
MJ_DEFINE_TWIN(moejit_context_query, (context, info), moejit_context *context,
               moejit_context_info *info)
MJ_DEFINE_TWIN(moejit_plan_warm, (plan, tokens, stream), moejit_plan *plan, uint32_t tokens,
               void *stream)
MJ_DEFINE_TWIN(moejit_compile, (args), const moejit_compile_args *args)
MJ_DEFINE_TWIN(moejit_route_plan, (context, desc, plan), moejit_context *context,
               const moejit_route_desc *desc, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_route, (plan, args), moejit_plan *plan, const moejit_route_args *args)
MJ_DEFINE_TWIN(moejit_swizzle_plan, (context, plan), moejit_context *context, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_swizzle, (plan, args), moejit_plan *plan, const moejit_swizzle_args *args)
MJ_DEFINE_TWIN(moejit_layer_plan, (context, desc, plan), moejit_context *context,
               const moejit_layer_desc *desc, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_layer, (plan, args), moejit_plan *plan, const moejit_layer_args *args)
MJ_DEFINE_TWIN(moejit_describe, (parts, count, matrix), const moejit_source *parts, uint32_t count,
               moejit_matrix *matrix)
MJ_DEFINE_TWIN(moejit_shard, (down, rank, ranks, width), const moejit_matrix *down, uint32_t rank,
               uint32_t ranks, moejit_range *width)
MJ_DEFINE_TWIN(moejit_pack, (args), const moejit_pack_args *args)
MJ_DEFINE_TWIN(moejit_pack_plain, (matrix, plain, packed, packed_bytes),
               const moejit_matrix *matrix, const moejit_plain *plain, void *packed,
               uint64_t packed_bytes)
MJ_DEFINE_TWIN(moejit_unpack, (matrix, packed, packed_bytes, plain), const moejit_matrix *matrix,
               const void *packed, uint64_t packed_bytes, const moejit_plain *plain)
MJ_DEFINE_TWIN(moejit_dequantize, (matrix, packed, packed_bytes, weights),
               const moejit_matrix *matrix, const void *packed, uint64_t packed_bytes,
               float *weights)
MJ_DEFINE_TWIN(moejit_malloc, (context, bytes, memory), moejit_context *context, uint64_t bytes,
               void **memory)
MJ_DEFINE_TWIN(moejit_copy, (context, to, from, bytes), moejit_context *context, void *to,
               const void *from, uint64_t bytes)
MJ_DEFINE_TWIN(moejit_copy_on_stream, (context, to, from, bytes, stream), moejit_context *context,
               void *to, const void *from, uint64_t bytes, void *stream)
MJ_DEFINE_TWIN(moejit_gemm_supported, (context, desc), moejit_context *context,
               const moejit_gemm_desc *desc)
MJ_DEFINE_TWIN(moejit_gemm_plan, (context, desc, plan), moejit_context *context,
               const moejit_gemm_desc *desc, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_gemm, (plan, args), moejit_plan *plan, const moejit_gemm_args *args)
MJ_DEFINE_TWIN(moejit_plan_query, (plan, tokens, info), moejit_plan *plan, uint32_t tokens,
               moejit_bucket_info *info)
MJ_DEFINE_TWIN(moejit_plan_part, (plan, index, info), moejit_plan *plan, uint32_t index,
               moejit_part_info *info)
MJ_DEFINE_TWIN(moejit_plan_kernel, (plan, tokens, index, info), moejit_plan *plan, uint32_t tokens,
               uint32_t index, moejit_kernel_info *info)
MJ_DEFINE_TWIN(moejit_plan_candidate, (plan, tokens, index, config), moejit_plan *plan,
               uint32_t tokens, uint32_t index, char config[MOEJIT_CONFIG_SIZE])
MJ_DEFINE_TWIN(moejit_dump, (context, args, data, bytes), moejit_context *context,
               const moejit_dump_args *args, void **data, uint64_t *bytes)
MJ_DEFINE_TWIN(moejit_quantize_plan, (context, desc, plan), moejit_context *context,
               const moejit_quantize_desc *desc, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_quantize, (plan, args), moejit_plan *plan, const moejit_quantize_args *args)
MJ_DEFINE_TWIN(moejit_sort_plan, (context, desc, plan), moejit_context *context,
               const moejit_sort_desc *desc, moejit_plan **plan)
MJ_DEFINE_TWIN(moejit_sort, (plan, args), moejit_plan *plan, const moejit_sort_args *args)
MJ_DEFINE_TWIN(moejit_reference_sort, (desc, args), const moejit_sort_desc *desc,
               const moejit_sort_args *args)
MJ_DEFINE_TWIN(moejit_reference_gemm, (desc, args), const moejit_gemm_desc *desc,
               const moejit_gemm_args *args)
MJ_DEFINE_TWIN(moejit_reference_route, (desc, args), const moejit_route_desc *desc,
               const moejit_route_args *args)
MJ_DEFINE_TWIN(moejit_reference_layer, (desc, args), const moejit_layer_desc *desc,
               const moejit_layer_args *args)
MJ_DEFINE_TWIN(moejit_reference_quantize, (desc, args), const moejit_quantize_desc *desc,
               const moejit_quantize_args *args)
MJ_DEFINE_TWIN(moejit_reference_swizzle, (args), const moejit_swizzle_args *args)
MJ_DEFINE_TWIN(moejit_convert, (to, to_type, from, from_type, count), void *to, uint32_t to_type,
               const void *from, uint32_t from_type, uint64_t count)

uint64_t moejit_matrix_bytes_r(const moejit_matrix *matrix, moejit_error_message *error)
{
    const uint64_t bytes = moejit_matrix_bytes(matrix);
    if (!bytes)
        mj_keep_error(error);
    return bytes;
}
