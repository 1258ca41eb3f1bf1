/* Entering a context's device, and borrowing scratch memory on it. */
#include "plan/context.h"

moejit_status mj_context_enter(const moejit_context *context)
{
    MJ_REQUIRE(context);
    if (!context->jit.device)
        return mj_fail(
            MOEJIT_ERR_NO_DRIVER,
            "the context was made with MOEJIT_NO_DEVICE, so it can only compile and inspect");
    return mj_device_enter(&context->device);
}

moejit_status mj_context_borrow(const moejit_context *context, uint64_t bytes, void **memory)
{
    if (!context->alloc || !bytes)
        return mj_device_alloc(&context->device, bytes, memory);
    *memory = context->alloc(context->reporter.user, bytes);
    return *memory ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_NO_MEMORY, "the host's allocator can't lend %zu bytes",
                             (size_t)bytes);
}

void mj_context_return(const moejit_context *context, void *memory)
{
    if (context->release && memory)
        context->release(context->reporter.user, memory);
    else
        mj_device_free(&context->device, memory);
}
