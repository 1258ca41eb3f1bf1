/* For tests: prints the format of one expert's projection, or of a module, and then its weights, a
 * line each.
 *
 *     read_expert CHECKPOINT LAYER PROJECTION EXPERT
 *     read_expert CHECKPOINT --module NAME N K
 *
 * With READ_EXPERT_PAUSE set, it prints "open" once the checkpoint is, and waits for a line of
 * input. Meanwhile its working directory is another. */
#include "reference/dequantize.h"

#include <moejit/checkpoint.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct weights {
    moejit_matrix matrix;
    void *packed;
    moejit_plain plain;
    double *row;
} weights;

static uint32_t number(const char *text)
{
    return (uint32_t)strtoul(text, NULL, 10);
}

static moejit_status load_expert(const moejit_checkpoint *checkpoint, char **words, weights *w)
{
    moejit_load_args args = {.struct_size = sizeof args,
                             .part.layer = number(words[0]),
                             .projection = number(words[1]),
                             .first_expert = number(words[2]),
                             .expert_count = 1};
    MJ_TRY(moejit_checkpoint_matrix(checkpoint, args.part.layer, args.projection, &w->matrix));
    args.packed_bytes = moejit_matrix_bytes(&w->matrix);
    args.packed = w->packed = malloc(args.packed_bytes);
    return moejit_checkpoint_load(checkpoint, &args);
}

static moejit_status load_module(const moejit_checkpoint *checkpoint, char **words, weights *w)
{
    moejit_source source = {sizeof source, .n = number(words[1]), .k = number(words[2])};
    MJ_TRY(moejit_checkpoint_module(checkpoint, words[0], &source));
    MJ_TRY(moejit_describe(&source, 1, &w->matrix));
    moejit_pack_args args = {sizeof args, 1, &source};
    args.packed_bytes = moejit_matrix_bytes(&w->matrix);
    args.packed = w->packed = malloc(args.packed_bytes);
    return moejit_pack(&args);
}

static moejit_status print_weights(weights *w)
{
    mj_layout layout;
    MJ_TRY(mj_matrix_layout(&w->matrix, &layout));
    MJ_TRY(mj_plain_alloc(&layout, &w->plain));
    w->row = calloc(layout.k, sizeof *w->row);
    if (!w->row)
        return mj_no_memory();
    MJ_TRY(moejit_unpack(&w->matrix, w->packed, layout.expert_bytes, &w->plain));
    printf("%s\n", mj_format_name(&w->matrix.format).text);
    for (size_t n = 0; n < layout.n; n++) {
        mj_dequantize_row(&w->matrix.format, &layout, &w->plain, n, w->row);
        for (size_t k = 0; k < layout.k; k++)
            printf("%.9g\n", w->row[k]);
    }
    return MOEJIT_OK;
}

int main(int argc, char **argv)
{
    if (argc != 5 && argc != 6)
        return 2;
    moejit_checkpoint *checkpoint;
    weights w = {0};
    moejit_status status = moejit_checkpoint_open(argv[1], &checkpoint);
    if (getenv("READ_EXPERT_PAUSE") && !chdir("/")) {
        puts("open");
        fflush(stdout);
        getchar();
    }
    if (status == MOEJIT_OK)
        status = argc == 5 ? load_expert(checkpoint, argv + 2, &w)
                           : load_module(checkpoint, argv + 3, &w);
    if (status == MOEJIT_OK)
        status = print_weights(&w);
    if (status != MOEJIT_OK)
        fprintf(stderr, "%s\n", moejit_last_error());
    free(w.row);
    free(w.packed);
    mj_plain_free(&w.plain);
    moejit_checkpoint_close(checkpoint);
    return status != MOEJIT_OK;
}
