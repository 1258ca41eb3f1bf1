/* The twins of libmoejit-checkpoint's calls, which reentrant.h explains. */
#ifndef MOEJIT_CHECKPOINT_REENTRANT_H
#define MOEJIT_CHECKPOINT_REENTRANT_H

#include <moejit/block.h>
#include <moejit/reentrant.h>

MOEJIT_API moejit_status moejit_checkpoint_open_r(const char *path, moejit_checkpoint **checkpoint,
                                                  moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_open_config_r(const char *folder, uint32_t scale_type,
                                                         moejit_checkpoint **checkpoint,
                                                         moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_query_r(const moejit_checkpoint *checkpoint,
                                                   moejit_checkpoint_info *info,
                                                   moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_layer_r(const moejit_checkpoint *checkpoint,
                                                   const moejit_part_of_layer *part,
                                                   moejit_layer_desc *desc,
                                                   moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_check_block_r(const moejit_checkpoint *checkpoint,
                                                         uint32_t layer,
                                                         moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_experts_r(const moejit_checkpoint *checkpoint,
                                                     const moejit_part_of_layer *part,
                                                     const moejit_activation *activation,
                                                     moejit_layer_desc *desc,
                                                     moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_router_r(const moejit_checkpoint *checkpoint,
                                                    uint32_t layer, moejit_router_tensors *tensors,
                                                    moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_matrix_r(const moejit_checkpoint *checkpoint,
                                                    uint32_t layer, uint32_t projection,
                                                    moejit_matrix *matrix,
                                                    moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_places_r(const moejit_checkpoint *checkpoint,
                                                    const moejit_part_of_layer *part,
                                                    uint32_t projection, int32_t *places,
                                                    moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_load_r(const moejit_checkpoint *checkpoint,
                                                  const moejit_load_args *args,
                                                  moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_bias_r(const moejit_checkpoint *checkpoint,
                                                  uint32_t layer, uint32_t projection,
                                                  moejit_tensor *bias, moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_module_r(const moejit_checkpoint *checkpoint,
                                                    const char *name, moejit_source *source,
                                                    moejit_error_message *error);
MOEJIT_API moejit_status moejit_checkpoint_stack_r(const moejit_checkpoint *checkpoint,
                                                   const char *name, uint32_t count, uint32_t index,
                                                   moejit_source *source,
                                                   moejit_error_message *error);
MOEJIT_API moejit_status moejit_block_load_r(const moejit_checkpoint *checkpoint,
                                             moejit_context *context,
                                             const moejit_block_options *options,
                                             moejit_block **block, moejit_error_message *error);
MOEJIT_API moejit_status moejit_block_run_r(moejit_block *block, const moejit_layer_args *args,
                                            moejit_error_message *error);
MOEJIT_API moejit_status moejit_block_query_r(const moejit_block *block, moejit_block_info *info,
                                              moejit_error_message *error);
MOEJIT_API moejit_status moejit_block_describe_r(const moejit_checkpoint *checkpoint,
                                                 const moejit_block_options *options,
                                                 moejit_layer_desc *desc,
                                                 moejit_error_message *error);
MOEJIT_API moejit_status moejit_block_fill_r(const moejit_checkpoint *checkpoint,
                                             moejit_context *context,
                                             const moejit_block_options *options,
                                             const moejit_layer_args *arrays,
                                             moejit_error_message *error);

#endif
