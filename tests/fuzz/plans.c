/* A file of plans, as MOEJIT_RECORD writes it. Each line that is accepted must come back the same
 * from its text, and must make a plan whose kernels can be listed, or give a reason. */
#include "api/make.h"
#include "api/warm.h"
#include "support/fuzz.h"

#include <string.h>

enum { MOST_PLANS = 2 };

static void replay(const char *line)
{
    static moejit_context *context;
    const moejit_context_options options = {sizeof options, MOEJIT_NO_DEVICE, "sm_90",
                                            .cache_dir = "", .cache_path = ""};
    FUZZ_CHECK(context || moejit_context_create(&options, &context) == MOEJIT_OK);
    moejit_plan *plan;
    mj_buffer needs = {0};
    if (!fuzz_accepts(mj_plan_replay(context, line, 0, &plan)))
        return;
    FUZZ_CHECK(!strcmp(plan->record.data, line));
    fuzz_accepts(mj_add_needs(plan, 40, MJ_TO_SERVE, &needs));
    mj_buffer_free(&needs);
    moejit_plan_destroy(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mj_records records = {0}, again = {0};
    fuzz_accepts(mj_records_parse(&records, (const char *)data, size));
    for (const char *line = NULL; (line = mj_records_next(&records, line));) {
        FUZZ_CHECK(!strpbrk(line, "'\n") && !mj_records_parse(&again, line, strlen(line)));
        if (again.count <= MOST_PLANS)
            replay(line);
    }
    FUZZ_CHECK(again.lines.size == records.lines.size);
    FUZZ_CHECK(!again.count || !memcmp(again.lines.data, records.lines.data, again.lines.size));
    mj_buffer_free(&records.lines);
    mj_buffer_free(&again.lines);
    return 0;
}
