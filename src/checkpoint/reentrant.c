/* The calls of checkpoint_reentrant.h. */
#include "util/twins.h"

#include <moejit/checkpoint_reentrant.h>

MJ_DEFINE_TWIN(moejit_checkpoint_open, (path, checkpoint), const char *path,
               moejit_checkpoint **checkpoint)
MJ_DEFINE_TWIN(moejit_checkpoint_open_config, (folder, scale_type, checkpoint), const char *folder,
               uint32_t scale_type, moejit_checkpoint **checkpoint)
MJ_DEFINE_TWIN(moejit_checkpoint_query, (checkpoint, info), const moejit_checkpoint *checkpoint,
               moejit_checkpoint_info *info)
MJ_DEFINE_TWIN(moejit_checkpoint_layer, (checkpoint, part, desc),
               const moejit_checkpoint *checkpoint, const moejit_part_of_layer *part,
               moejit_layer_desc *desc)
MJ_DEFINE_TWIN(moejit_checkpoint_check_block, (checkpoint, layer),
               const moejit_checkpoint *checkpoint, uint32_t layer)
MJ_DEFINE_TWIN(moejit_checkpoint_experts, (checkpoint, part, activation, desc),
               const moejit_checkpoint *checkpoint, const moejit_part_of_layer *part,
               const moejit_activation *activation, moejit_layer_desc *desc)
MJ_DEFINE_TWIN(moejit_checkpoint_router, (checkpoint, layer, tensors),
               const moejit_checkpoint *checkpoint, uint32_t layer, moejit_router_tensors *tensors)
MJ_DEFINE_TWIN(moejit_checkpoint_matrix, (checkpoint, layer, projection, matrix),
               const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t projection,
               moejit_matrix *matrix)
MJ_DEFINE_TWIN(moejit_checkpoint_places, (checkpoint, part, projection, places),
               const moejit_checkpoint *checkpoint, const moejit_part_of_layer *part,
               uint32_t projection, int32_t *places)
MJ_DEFINE_TWIN(moejit_checkpoint_load, (checkpoint, args), const moejit_checkpoint *checkpoint,
               const moejit_load_args *args)
MJ_DEFINE_TWIN(moejit_checkpoint_bias, (checkpoint, layer, projection, bias),
               const moejit_checkpoint *checkpoint, uint32_t layer, uint32_t projection,
               moejit_tensor *bias)
MJ_DEFINE_TWIN(moejit_checkpoint_module, (checkpoint, name, source),
               const moejit_checkpoint *checkpoint, const char *name, moejit_source *source)
MJ_DEFINE_TWIN(moejit_checkpoint_stack, (checkpoint, name, count, index, source),
               const moejit_checkpoint *checkpoint, const char *name, uint32_t count,
               uint32_t index, moejit_source *source)
MJ_DEFINE_TWIN(moejit_block_load, (checkpoint, context, options, block),
               const moejit_checkpoint *checkpoint, moejit_context *context,
               const moejit_block_options *options, moejit_block **block)
MJ_DEFINE_TWIN(moejit_block_run, (block, args), moejit_block *block, const moejit_layer_args *args)
MJ_DEFINE_TWIN(moejit_block_query, (block, info), const moejit_block *block,
               moejit_block_info *info)
MJ_DEFINE_TWIN(moejit_block_describe, (checkpoint, options, desc),
               const moejit_checkpoint *checkpoint, const moejit_block_options *options,
               moejit_layer_desc *desc)
MJ_DEFINE_TWIN(moejit_block_fill, (checkpoint, context, options, arrays),
               const moejit_checkpoint *checkpoint, moejit_context *context,
               const moejit_block_options *options, const moejit_layer_args *arrays)
