/* Error messages are valid UTF-8 and safe to print, whatever bytes a file or a path held. */
#include "support/testing.h"
#include "util/error.h"

static const struct spelling {
    const char *name, *given, *printed, *for_json;
} spellings[] = {
    {"characters of each length", "aé€😀", "aé€😀", "aé€😀"},
    {"controls", "\x1b\n\x7f", "\\x1b\\x0a\\x7f", "\x1b\n\x7f"},
    {"a C1 control", "\xc2\x9b", "\\xc2\\x9b", "\xc2\x9b"},
    {"Latin-1 beside UTF-8", "\xe9 é", "\\xe9 é", "\\xe9 é"},
    {"a character that is cut short", "\xe2\x82", "\\xe2\\x82", "\\xe2\\x82"},
    {"an overlong form", "\xe0\x80\x9b", "\\xe0\\x80\\x9b", "\\xe0\\x80\\x9b"},
    {"a surrogate", "\xed\xa0\x80", "\\xed\\xa0\\x80", "\\xed\\xa0\\x80"},
    {"beyond Unicode", "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80", "\\xf4\\x90\\x80\\x80"},
};

static void is_spelled_safely(void **state)
{
    const struct spelling *s = *state;
    mj_set_error(MOEJIT_ERR_IO, "%s", s->given);
    assert_string_equal(moejit_last_error(), s->printed);
    assert_string_equal(mj_as_utf8(s->given).text, s->for_json);
}

int main(void)
{
    return run_table(is_spelled_safely, spellings, NULL, NULL);
}
