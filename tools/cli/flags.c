#include "cli.h"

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
        if (!strcmp(item, text))
            return index;
    cli_usage_error("--%s takes %s, not \"%s\"", flag, choices, text);
}

uint32_t cli_named(const char *flag, const char *text, mj_namer *names)
{
    return cli_choice(flag, text, mj_choices_of(names).text);
}

uint32_t cli_float_type(const char *flag, const char *text)
{
    if (!text)
        return MOEJIT_TYPE_NONE;
    return strcmp(text, "fp16") ? MOEJIT_TYPE_BF16 + cli_choice(flag, text, "bf16|f16|f32")
                                : MOEJIT_TYPE_F16;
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

/* Returns how many of the arguments it took. */
static int parse_flag(const cli_command *command, const char *word, const char *next)
{
    const size_t length = strcspn(word + 2, "=");
    const char *attached = word[2 + length] ? word + 3 + length : NULL,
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
        mj_buffer_printf(flag->list, "%s\n", value);
    else if (flag->text)
        *flag->text = value;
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
