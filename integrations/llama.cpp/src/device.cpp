/* A GPU's context and plans, and the switch. */
#include "device.h"

#include <algorithm>
#include <cstdlib>

namespace ggml_moejit
{

Scope scope()
{
    static const Scope chosen = [] {
        const char *given = getenv("GGML_MOEJIT");
        const std::string value = given && *given ? given : "1";
        if (value == "1" || value == "all")
            return value == "1" ? Scope::BLOCKS : Scope::ALL;
        if (value == "0")
            GGML_LOG_INFO("moejit: off, as GGML_MOEJIT is 0\n");
        else
            GGML_LOG_WARN("moejit: off, as GGML_MOEJIT is \"%s\" and not 0, 1 or all\n", given);
        return Scope::OFF;
    }();
    return chosen;
}

static void forward_log(void *, uint32_t level, const char *message)
{
    ggml_log_internal(level == MOEJIT_LOG_WARNING ? GGML_LOG_LEVEL_WARN : GGML_LOG_LEVEL_DEBUG,
                      "moejit: %s\n", message);
}

static moejit_context_info info_of(moejit_context *context)
{
    moejit_context_info info = {};
    info.struct_size = sizeof info;
    moejit_context_query(context, &info);
    return info;
}

bool Device::open(int ordinal)
{
    const auto fail = [&](const char *why) {
        GGML_LOG_WARN("moejit: %s leaves all its experts to ggml: %s\n",
                      ggml_backend_dev_name(device), why);
        return false;
    };
    moejit_context_options options = {};
    options.struct_size = sizeof options;
    options.device = MOEJIT_DEVICE(ordinal);
    options.log = forward_log;
    if (moejit_context_create(&options, &context) != MOEJIT_OK)
        return fail(moejit_last_error());
    /* Older GPUs have no bf16 MMAs, so moejit would run its slow generic kernels. */
    const std::string arch = info_of(context).arch;
    if (atoi(arch.c_str() + arch.find('_') + 1) < 80)
        return fail("it is older than sm_80");
    return true;
}

template <typename Desc, typename Make> moejit_plan *Device::find_plan(const Desc &desc, Make make)
{
    const std::lock_guard<std::mutex> lock(planning);
    moejit_plan *&found = plans[std::string((const char *)&desc, sizeof desc)];
    return found || make(context, &desc, &found) == MOEJIT_OK ? found : nullptr;
}

moejit_plan *Device::plan(const moejit_layer_desc &desc)
{
    return find_plan(desc, moejit_layer_plan);
}

moejit_plan *Device::plan(const moejit_gemm_desc &desc)
{
    return find_plan(desc, moejit_gemm_plan);
}

moejit_plan *Device::plan(const moejit_sort_desc &desc)
{
    return find_plan(desc, moejit_sort_plan);
}

bool Device::has_kernels(std::initializer_list<moejit_plan *> needed)
{
    if (std::count(needed.begin(), needed.end(), nullptr))
        return false;
    /* Once anything has been compiled there is a compiler, so the rest can wait for its first use.
     * The first round therefore asks for little. */
    const uint32_t one_token = 1;
    moejit_compile_args args = {};
    args.struct_size = sizeof args;
    args.plans = needed.begin();
    args.tokens = &one_token;
    args.packer = 1;
    for (const bool is_first : {true, false}) {
        args.plan_count = is_first ? 1 : (uint32_t)needed.size();
        args.token_count = is_first;
        if (!info_of(context).kernels_compiled && moejit_compile(&args) != MOEJIT_OK)
            return false;
    }
    return true;
}

} // namespace ggml_moejit
