/* What config.json implies about tensors that are not there, by the makers' habits. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Reads which layers have experts, and what their blocks have besides. */
moejit_status mj_imply_blocks(moejit_checkpoint *checkpoint, const json_t *text_config);

/* As mj_describe_projection(). */
moejit_status mj_imply_projection(const moejit_checkpoint *checkpoint,
                                  const moejit_part_of_layer *part, uint32_t projection,
                                  moejit_matrix *matrix);
