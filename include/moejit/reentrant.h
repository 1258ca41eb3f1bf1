/* For hosts whose calls may move between threads, as Go's goroutines and Java's virtual threads do.
 * By the time that such a host reads moejit_last_error(), it may be on another thread.
 *
 * Each call that can fail therefore has a twin, with `_r` after its name and one more argument. If
 * the twin fails, it writes the reason to that `error`, which may be NULL. In all else it is the
 * same. checkpoint_reentrant.h has the twins of libmoejit-checkpoint. */
#ifndef MOEJIT_REENTRANT_H
#define MOEJIT_REENTRANT_H

#include <moejit/moejit.h>

#define MOEJIT_ERROR_SIZE 4096

typedef struct moejit_error_message {
    char text[MOEJIT_ERROR_SIZE];
} moejit_error_message;

MOEJIT_API moejit_status moejit_format_parse_r(const char *name, moejit_format *format,
                                               moejit_error_message *error);
MOEJIT_API moejit_status moejit_format_name_r(const moejit_format *format,
                                              char name[MOEJIT_FORMAT_NAME_SIZE],
                                              moejit_error_message *error);
MOEJIT_API moejit_status moejit_context_create_r(const moejit_context_options *options,
                                                 moejit_context **context,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_context_query_r(moejit_context *context, moejit_context_info *info,
                                                moejit_error_message *error);
MOEJIT_API moejit_status moejit_plan_warm_r(moejit_plan *plan, uint32_t tokens, void *stream,
                                            moejit_error_message *error);
MOEJIT_API moejit_status moejit_compile_r(const moejit_compile_args *args,
                                          moejit_error_message *error);
MOEJIT_API moejit_status moejit_route_plan_r(moejit_context *context, const moejit_route_desc *desc,
                                             moejit_plan **plan, moejit_error_message *error);
MOEJIT_API moejit_status moejit_route_r(moejit_plan *plan, const moejit_route_args *args,
                                        moejit_error_message *error);
MOEJIT_API moejit_status moejit_swizzle_plan_r(moejit_context *context, moejit_plan **plan,
                                               moejit_error_message *error);
MOEJIT_API moejit_status moejit_swizzle_r(moejit_plan *plan, const moejit_swizzle_args *args,
                                          moejit_error_message *error);
MOEJIT_API moejit_status moejit_layer_plan_r(moejit_context *context, const moejit_layer_desc *desc,
                                             moejit_plan **plan, moejit_error_message *error);
MOEJIT_API moejit_status moejit_layer_r(moejit_plan *plan, const moejit_layer_args *args,
                                        moejit_error_message *error);
MOEJIT_API moejit_status moejit_describe_r(const moejit_source *parts, uint32_t count,
                                           moejit_matrix *matrix, moejit_error_message *error);
MOEJIT_API moejit_status moejit_shard_r(const moejit_matrix *down, uint32_t rank, uint32_t ranks,
                                        moejit_range *width, moejit_error_message *error);
MOEJIT_API moejit_status moejit_pack_r(const moejit_pack_args *args, moejit_error_message *error);
MOEJIT_API moejit_status moejit_pack_plain_r(const moejit_matrix *matrix, const moejit_plain *plain,
                                             void *packed, uint64_t packed_bytes,
                                             moejit_error_message *error);
MOEJIT_API moejit_status moejit_unpack_r(const moejit_matrix *matrix, const void *packed,
                                         uint64_t packed_bytes, const moejit_plain *plain,
                                         moejit_error_message *error);
MOEJIT_API moejit_status moejit_dequantize_r(const moejit_matrix *matrix, const void *packed,
                                             uint64_t packed_bytes, float *weights,
                                             moejit_error_message *error);
MOEJIT_API moejit_status moejit_malloc_r(moejit_context *context, uint64_t bytes, void **memory,
                                         moejit_error_message *error);
MOEJIT_API moejit_status moejit_copy_r(moejit_context *context, void *to, const void *from,
                                       uint64_t bytes, moejit_error_message *error);
MOEJIT_API moejit_status moejit_copy_on_stream_r(moejit_context *context, void *to,
                                                 const void *from, uint64_t bytes, void *stream,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_gemm_supported_r(moejit_context *context,
                                                 const moejit_gemm_desc *desc,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_gemm_plan_r(moejit_context *context, const moejit_gemm_desc *desc,
                                            moejit_plan **plan, moejit_error_message *error);
MOEJIT_API moejit_status moejit_gemm_r(moejit_plan *plan, const moejit_gemm_args *args,
                                       moejit_error_message *error);
MOEJIT_API moejit_status moejit_plan_query_r(moejit_plan *plan, uint32_t tokens,
                                             moejit_bucket_info *info, moejit_error_message *error);
MOEJIT_API moejit_status moejit_plan_part_r(moejit_plan *plan, uint32_t index,
                                            moejit_part_info *info, moejit_error_message *error);
MOEJIT_API moejit_status moejit_plan_kernel_r(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                              moejit_kernel_info *info,
                                              moejit_error_message *error);
MOEJIT_API moejit_status moejit_plan_candidate_r(moejit_plan *plan, uint32_t tokens, uint32_t index,
                                                 char config[MOEJIT_CONFIG_SIZE],
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_dump_r(moejit_context *context, const moejit_dump_args *args,
                                       void **data, uint64_t *bytes, moejit_error_message *error);
MOEJIT_API moejit_status moejit_quantize_plan_r(moejit_context *context,
                                                const moejit_quantize_desc *desc,
                                                moejit_plan **plan, moejit_error_message *error);
MOEJIT_API moejit_status moejit_quantize_r(moejit_plan *plan, const moejit_quantize_args *args,
                                           moejit_error_message *error);
MOEJIT_API moejit_status moejit_sort_plan_r(moejit_context *context, const moejit_sort_desc *desc,
                                            moejit_plan **plan, moejit_error_message *error);
MOEJIT_API moejit_status moejit_sort_r(moejit_plan *plan, const moejit_sort_args *args,
                                       moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_sort_r(const moejit_sort_desc *desc,
                                                 const moejit_sort_args *args,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_gemm_r(const moejit_gemm_desc *desc,
                                                 const moejit_gemm_args *args,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_route_r(const moejit_route_desc *desc,
                                                  const moejit_route_args *args,
                                                  moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_layer_r(const moejit_layer_desc *desc,
                                                  const moejit_layer_args *args,
                                                  moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_quantize_r(const moejit_quantize_desc *desc,
                                                     const moejit_quantize_args *args,
                                                     moejit_error_message *error);
MOEJIT_API moejit_status moejit_reference_swizzle_r(const moejit_swizzle_args *args,
                                                    moejit_error_message *error);
MOEJIT_API moejit_status moejit_convert_r(void *to, uint32_t to_type, const void *from,
                                          uint32_t from_type, uint64_t count,
                                          moejit_error_message *error);

/* This one fails by returning 0. */
MOEJIT_API uint64_t moejit_matrix_bytes_r(const moejit_matrix *matrix, moejit_error_message *error);

#endif
