/* For tests: prints a projection's format, and then one expert's weights, a line each.
 *
 *     read_expert CHECKPOINT LAYER PROJECTION EXPERT */
#include "reference/decode.h"

#include <moejit/checkpoint.h>

#include <stdio.h>
#include <stdlib.h>

static moejit_status print_weights(const moejit_checkpoint *checkpoint, moejit_load_args *args,
                                   moejit_plain *plain, double **row)
{
    moejit_matrix matrix;
    mj_layout layout;
    MJ_TRY(moejit_checkpoint_matrix(checkpoint, args->part.layer, args->projection, &matrix));
    MJ_TRY(mj_matrix_layout(&matrix, &layout));
    MJ_TRY(mj_plain_alloc(&layout, plain));
    args->packed_bytes = layout.expert_bytes;
    args->packed = malloc(layout.expert_bytes);
    *row = calloc(layout.k, sizeof **row);
    if (!*row)
        return mj_no_memory();
    MJ_TRY(moejit_checkpoint_load(checkpoint, args));
    MJ_TRY(moejit_unpack(&matrix, args->packed, args->packed_bytes, plain));
    printf("%s\n", mj_format_name(&matrix.format).text);
    for (size_t n = 0; n < layout.n; n++) {
        mj_decode_row(&matrix.format, &layout, plain, n, *row);
        for (size_t k = 0; k < layout.k; k++)
            printf("%.9g\n", (*row)[k]);
    }
    return MOEJIT_OK;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    moejit_load_args args = {.struct_size = sizeof args,
                             .part.layer = (uint32_t)strtoul(argv[2], NULL, 10),
                             .projection = (uint32_t)strtoul(argv[3], NULL, 10),
                             .first_expert = (uint32_t)strtoul(argv[4], NULL, 10),
                             .expert_count = 1};
    moejit_checkpoint *checkpoint;
    moejit_plain plain = {0};
    double *row = NULL;
    moejit_status status = moejit_checkpoint_open(argv[1], &checkpoint);
    if (status == MOEJIT_OK)
        status = print_weights(checkpoint, &args, &plain, &row);
    if (status != MOEJIT_OK)
        fprintf(stderr, "%s\n", moejit_last_error());
    free(row);
    free(args.packed);
    mj_plain_free(&plain);
    moejit_checkpoint_close(checkpoint);
    return status != MOEJIT_OK;
}
