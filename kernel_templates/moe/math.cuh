// NVRTC has these functions built in. The host's compiler, which runs the templates in tests, takes
// them from libm.
#pragma once

#ifndef __CUDACC__
extern "C" float log1pf(float), sqrtf(float), tanhf(float);
#endif
