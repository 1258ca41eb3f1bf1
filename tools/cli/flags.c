/* Parses a subcommand's flags, and prints its help. */
#include "cli/cli.h"

#include "formats/types.h"
#include "util/files.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *subcommand = "";

void cli_usage_error(const char *format, ...)
{
    char message[MJ_ERROR_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "moejit: %s\nSee `moejit %s%s--help`.\n", mj_escaped(message).text, subcommand,
            subcommand[0] ? " " : "");
    exit(2);
}

uint32_t cli_number(const char *flag, const char *text)
{
    uint64_t value;
    if (!mj_parse_number(text, INT32_MAX, &value))
        cli_usage_error("--%s takes a whole number from 0 to %d, not \"%s\"", flag, INT32_MAX,
                        text);
    return (uint32_t)value;
}

uint32_t cli_choice(const char *flag, const char *text, const char *choices)
{
    char item[32];
    uint32_t index = 0;
    for (const char *rest = choices; (rest = mj_next_item(rest, "|", item, sizeof item)); index++)
        if (mj_is_same_word(item, text))
            return index;
    cli_usage_error("--%s takes %s, not \"%s\"", flag, choices, text);
}

uint32_t cli_named(const char *flag, const char *text, mj_namer *names)
{
    return cli_choice(flag, text, mj_choices_of(names).text);
}

const char *cli_type_name(const char *text)
{
    /* Each of moejit's names, with the spellings that PyTorch, safetensors and C use. */
    static const char *const types[][2] = {
        {"bf16", "bf16 bfloat16"},
        {"f16", "f16 fp16 float16 half"},
        {"f32", "f32 fp32 float32 float"},
        {"e4m3", "e4m3 e4m3fn fp8 float8 fp8_e4m3 f8_e4m3 float8_e4m3 float8_e4m3fn"},
        {"e2m1", "e2m1 fp4 float4 fp4_e2m1 float4_e2m1fn_x2"},
        {"i8", "i8 int8"},
        {"i32", "i32 int32 int"},
        {"u32", "u32 uint32"},
        {"i64", "i64 int64 long"},
    };
    const char *bare = strncmp(text, "torch.", 6) ? text : text + 6;
    for (size_t i = 0; i < MJ_COUNT(types); i++)
        if (mj_is_listed(bare, types[i][1]))
            return types[i][0];
    return text;
}

uint32_t cli_type(const char *flag, const char *text, const char *choices)
{
    cli_choice(flag, cli_type_name(text), choices);
    return mj_type_named(cli_type_name(text));
}

uint32_t cli_float_type(const char *flag, const char *text)
{
    return text ? cli_type(flag, text, "bf16|f16|f32") : MOEJIT_TYPE_NONE;
}

static _Noreturn void print_help(const cli_command *command)
{
    printf("Usage: moejit %s\n\n%s\n%s", command->usage, command->about,
           command->flags->name ? "\n" : "");
    for (const cli_flag *flag = command->flags; flag->name; flag++)
        printf("  --%s %-*s %s%s\n", flag->name, 19 - (int)strlen(flag->name),
               flag->value ? flag->value : "", flag->help,
               flag->names ? mj_choices_of(flag->names).text : "");
    exit(0);
}

/* Lowercases the names of formats, ops and models, and expands ~/. The result lives until the
 * command ends. */
static const char *tidy(const cli_flag *flag, char *value)
{
    static char paths[8][PATH_MAX];
    static size_t count;
    if (mj_is_listed(flag->name, "format op model"))
        for (char *c = value; *c; c++)
            *c = (char)tolower((unsigned char)*c);
    /* A shell leaves the ~ of --cache=~/x as it is. */
    if (!strncmp(value, "~/", 2) && mj_getenv("HOME") && count < MJ_COUNT(paths) &&
        mj_path(paths[count], "%s%s", mj_getenv("HOME"), value + 1))
        return paths[count++];
    return value;
}

/* Returns how many of the arguments it took. */
static int parse_flag(const cli_command *command, char *word, char *next)
{
    const size_t length = strcspn(word + 2, "=");
    char *attached = word[2 + length] ? word + 3 + length : NULL,
         *value = attached ? attached : next;
    const cli_flag *flag = command->flags;
    while (flag->name && (word[1] != '-' || strlen(flag->name) != length ||
                          strncmp(flag->name, word + 2, length) != 0))
        flag++;
    if (!flag->name)
        cli_usage_error("there is no flag %s", word);
    if (flag->on ? attached != NULL : !value)
        cli_usage_error("--%s %s", flag->name, flag->on ? "takes no value" : "needs a value");
    if (flag->on)
        *flag->on = true;
    else if (flag->list)
        mj_buffer_printf(flag->list, "%s\n", tidy(flag, value));
    else if (flag->text)
        *flag->text = tidy(flag, value);
    else
        *flag->number = cli_number(flag->name, value);
    return flag->on || attached ? 1 : 2;
}

void cli_parse(const cli_command *command, int argc, char **argv)
{
    subcommand = argv[0];
    for (int i = 1; i < argc;) {
        if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h"))
            print_help(command);
        if (argv[i][0] == '-' && argv[i][1])
            i += parse_flag(command, argv[i], argv[i + 1]);
        else if (command->operand && !*command->operand)
            *command->operand = argv[i++];
        else
            cli_usage_error("unexpected argument \"%s\"", argv[i]);
    }
}
