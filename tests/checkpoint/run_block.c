/* For tests: loads layer 0 as each of some ranks, runs fixed tokens through them, and prints the
 * bytes that they hold and then the sum of their outputs, a number on each line.
 *
 *     run_block CHECKPOINT TENSOR_RANKS EXPERT_RANKS
 *     run_block CHECKPOINT DESC_BYTES     only describes it, to a moejit_layer_desc of that size */
#include "formats/random.h"

#include <moejit/block.h>

#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 12, MOST_HIDDEN = 256 };

static float input[TOKENS * MOST_HIDDEN], output[TOKENS * MOST_HIDDEN], sum[TOKENS * MOST_HIDDEN];
static uint64_t bytes;

static moejit_status add_rank(const moejit_checkpoint *checkpoint,
                              const moejit_block_options *options)
{
    moejit_block *block;
    moejit_block_info info = {.struct_size = sizeof info};
    MJ_TRY(moejit_block_load(checkpoint, NULL, options, &block));
    moejit_block_query(block, &info);
    const moejit_status status = moejit_block_run(
        block, &(moejit_layer_args){sizeof(moejit_layer_args), TOKENS, input, .output = output});
    moejit_block_destroy(block);
    bytes += info.bytes;
    for (size_t i = 0; i < MJ_COUNT(sum); i++)
        sum[i] += output[i];
    return status;
}

static moejit_status run_ranks(const moejit_checkpoint *checkpoint, uint32_t tensor_ranks,
                               uint32_t expert_ranks)
{
    moejit_checkpoint_info info = {.struct_size = sizeof info};
    MJ_TRY(moejit_checkpoint_query(checkpoint, &info));
    if (info.hidden > MOST_HIDDEN)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the hidden size is over %d", MOST_HIDDEN);
    mj_random_numbers(input, MOEJIT_TYPE_F32, MJ_COUNT(input), &(uint64_t){1});
    for (uint32_t rank = 0; rank < tensor_ranks * expert_ranks; rank++) {
        const uint32_t own = rank / tensor_ranks, first = info.experts * own / expert_ranks;
        const moejit_block_options options = {
            sizeof options,
            {0, rank % tensor_ranks, tensor_ranks},
            {first, info.experts * (own + 1) / expert_ranks - first},
            MOEJIT_TYPE_F32};
        MJ_TRY(add_rank(checkpoint, &options));
    }
    printf("%zu\n", (size_t)bytes);
    for (size_t i = 0; i < (size_t)TOKENS * info.hidden; i++)
        printf("%.9g\n", sum[i]);
    return MOEJIT_OK;
}

/* The descriptor is on the heap, where AddressSanitizer sees a write past its end. */
static moejit_status describe(const moejit_checkpoint *checkpoint, uint32_t size)
{
    moejit_layer_desc *desc = malloc(size);
    if (!desc)
        return mj_no_memory();
    *(uint32_t *)desc = size;
    const moejit_status status =
        moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){0}, desc);
    free(desc);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        return 2;
    const uint32_t number = (uint32_t)strtoul(argv[2], NULL, 10);
    moejit_checkpoint *checkpoint;
    moejit_status status = moejit_checkpoint_open(argv[1], &checkpoint);
    if (status == MOEJIT_OK)
        status = argc == 3 ? describe(checkpoint, number)
                           : run_ranks(checkpoint, number, (uint32_t)strtoul(argv[3], NULL, 10));
    if (status != MOEJIT_OK)
        fprintf(stderr, "%s\n", moejit_last_error());
    moejit_checkpoint_close(checkpoint);
    return status != MOEJIT_OK;
}
