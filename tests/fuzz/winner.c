/* A winner's text. One that is accepted must have a name of the one shape that the cache uses. */
#include "support/fuzz.h"
#include "tune/winners.h"

#include <fnmatch.h>
#include <string.h>

static void check_name(const mj_winner *winner)
{
    char name[MJ_CACHE_NAME_SIZE];
    mj_winner_file_name(winner, name);
    FUZZ_CHECK(!fnmatch(MJ_WINNERS "/*/*" MJ_WINNER_SUFFIX, name, FNM_PATHNAME | FNM_PERIOD));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mj_winner winner, again;
    if (fuzz_accepts(mj_winner_parse((const char *)data, size, &winner)))
        check_name(&winner);

    /* Few inputs have the right checksum, so what was read of the rest is given one. */
    mj_buffer text = {0};
    mj_winner_format(&winner, &text);
    FUZZ_CHECK(mj_winner_parse(text.data, text.size, &again) == MOEJIT_OK);
    FUZZ_CHECK(!strcmp(winner.config, again.config) && winner.tokens == again.tokens);
    check_name(&again);
    mj_buffer_free(&text);
    return 0;
}
