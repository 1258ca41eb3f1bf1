#include "support/host.h"

process host;

static void keep_message(void *user, uint32_t level, const char *message)
{
    (void)user;
    (void)level;
    mj_buffer_printf(&host.log, "%s\n", message);
}

static void stop(void)
{
    moejit_plan_destroy(host.plan);
    moejit_context_destroy(host.context);
    mj_buffer_free(&host.log);
    mj_buffer_append(&host.log, "", 0);
}

void restart(void)
{
    stop();
    assert_ok(moejit_context_create(&host.options, &host.context));
    assert_ok(moejit_gemm_plan(host.context, &host.desc, &host.plan));
}

int set_up_host(void **state)
{
    (void)state;
    fake_reset();
    fake.execute = false;
    host = (process){.options = {sizeof host.options, .mode = MOEJIT_MODE_DEFAULT,
                                 .cache_dir = host.cache, .log = keep_message},
                     .desc = {sizeof host.desc, 4, matrix_of("int4-g32", 32, 512)}};
    make_folder(host.cache);
    restart();
    return 0;
}

int tear_down_host(void **state)
{
    (void)state;
    stop();
    mj_buffer_free(&host.log);
    remove_folder(host.cache);
    return fake.live_allocations != 0;
}

moejit_status run_tokens(uint32_t tokens, void *stream)
{
    static _Alignas(16) char memory[16];
    return moejit_gemm(host.plan, &(moejit_gemm_args){sizeof(moejit_gemm_args), tokens, memory,
                                                      .input = memory, .output = memory,
                                                      .sorted = memory, .stream = stream});
}
