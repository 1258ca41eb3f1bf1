/* The linker sends the integration's calls here. Each goes on to moejit, which checks its arguments
 * and finds its kernels. If the fake driver is set to run no kernel, moejit's C reference then
 * computes the result, which is far cheaper than compiling the kernels for the host. */
#include <moejit/moejit.h>
#include <moejit/reference.h>

#include <cstdlib>
#include <cstring>
#include <map>

static bool runs_kernels()
{
    const char *setting = getenv("FAKE_CUDA_EXECUTE");
    return !setting || strcmp(setting, "0");
}

#define WRAP(op)                                                                                   \
    static std::map<moejit_plan *, moejit_##op##_desc> op##_descs;                                 \
    extern "C" decltype(moejit_##op##_plan) __real_moejit_##op##_plan;                             \
    extern "C" decltype(moejit_##op) __real_moejit_##op;                                           \
    extern "C" moejit_status __wrap_moejit_##op##_plan(                                            \
        moejit_context *context, const moejit_##op##_desc *desc, moejit_plan **plan)               \
    {                                                                                              \
        const moejit_status status = __real_moejit_##op##_plan(context, desc, plan);               \
        op##_descs[*plan] = *desc;                                                                 \
        return status;                                                                             \
    }                                                                                              \
    extern "C" moejit_status __wrap_moejit_##op(moejit_plan *plan, const moejit_##op##_args *args) \
    {                                                                                              \
        const moejit_status status = __real_moejit_##op(plan, args);                               \
        return status || runs_kernels() ? status : moejit_reference_##op(&op##_descs[plan], args); \
    }

WRAP(layer)
WRAP(gemm)
WRAP(sort)

extern "C" decltype(moejit_pack) __real_moejit_pack;
extern "C" moejit_status __wrap_moejit_pack(const moejit_pack_args *args)
{
    moejit_pack_args on_host = *args;
    on_host.context = nullptr;
    const moejit_status status = __real_moejit_pack(args);
    return status || runs_kernels() ? status : __real_moejit_pack(&on_host);
}
