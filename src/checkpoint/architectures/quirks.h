/* The routers that a row's fields can't describe. */
#pragma once

#include "checkpoint/architectures/architecture.h"

mj_quirk mj_axk2_quirk, mj_cohere2_quirk, mj_dbrx_quirk, mj_deepseek_v2_quirk, mj_deepseek_v4_quirk,
    mj_gguf_cohere2_quirk, mj_gguf_deepseek2_quirk, mj_laguna_quirk;
