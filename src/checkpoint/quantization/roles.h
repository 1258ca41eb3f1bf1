/* What the quantization tools' names for tensors mean. */
#pragma once

#include "checkpoint/files/tensors.h"

/* Whether any tool has this suffix, such as "weight_scale", on a tensor of a linear module. */
bool mj_is_known_suffix(const char *suffix);

/* Puts the tensor in the field of `source` that its suffix stands for, and points `role` at that
 * field. `role` gets NULL for a tensor that is known to leave the weights as they are. Any other
 * suffix is refused. */
moejit_status mj_assign_role(const mj_stored *stored, const char *suffix, moejit_source *source,
                             moejit_tensor **role);
