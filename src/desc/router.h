/* Checking the router's calls. The GPU op and the reference share these. */
#pragma once

#include "moe/layer.h"
#include "util/error.h"

#include <moejit/router.h>

moejit_status mj_route_desc_init(moejit_route_desc *resolved, const moejit_route_desc *desc);
moejit_status mj_route_params_init(const moejit_route_desc *resolved, const moejit_route_args *args,
                                   mj_route_params *params);
