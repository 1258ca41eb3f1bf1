/* The `moejit` command: picks a subcommand, and turns its status into the exit code. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

static const struct subcommand {
    const char *name, *summary;
    moejit_status (*run)(int argc, char **argv);
} subcommands[] = {
    {"info", "show the driver, NVRTC, the devices and the cache", cli_info},
    {"run", "run one layer's block of a checkpoint", cli_run},
    {"dump", "print a kernel's PTX, source, cubin or statistics", cli_dump},
    {"warm", "fill the cache for a checkpoint, a host's plans or a shape", cli_warm},
    {"cache", "list, verify, prune, export or import the cache", cli_cache},
    {"bench", "time the benchmark suite, or a shape of your own", cli_bench},
};

static void print_help(FILE *to)
{
    fprintf(to, "Usage: moejit COMMAND [ARGUMENTS]\n\nGPU kernels for quantized Mixture-of-Experts "
                "layers.\n\n");
    for (size_t i = 0; i < MJ_COUNT(subcommands); i++)
        fprintf(to, "  %-7s%s\n", subcommands[i].name, subcommands[i].summary);
    fprintf(to, "\n`moejit COMMAND --help` lists a command's flags. Exit status: 0 success, 1 "
                "failure, 2 usage.\n");
}

static moejit_status dispatch(int argc, char **argv)
{
    for (size_t i = 0; i < MJ_COUNT(subcommands); i++)
        if (!strcmp(argv[1], subcommands[i].name))
            return subcommands[i].run(argc - 1, argv + 1);
    if (!strcmp(argv[1], "--version"))
        printf("moejit %s\n", moejit_version());
    else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        print_help(stdout);
    else
        cli_usage_error("there is no command \"%s\"", argv[1]);
    return MOEJIT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    moejit_status status = dispatch(argc, argv);
    if (status == MOEJIT_OK && (fflush(stdout) || ferror(stdout)))
        status = mj_fail(MOEJIT_ERR_IO, "cannot write to standard output");
    if (status == MOEJIT_OK)
        return 0;
    cli_progress(NULL, "", 0, 0);
    fprintf(stderr, "moejit: %s\n", moejit_last_error());
    return 1;
}
