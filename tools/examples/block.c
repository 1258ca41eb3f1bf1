/* Takes one token through layer 0 of a Hugging Face folder or a GGUF file.
 *
 *     cc block.c $(pkg-config --cflags --libs moejit-checkpoint) && ./a.out MODEL
 */
// clang-format off
#include <moejit/block.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    static float row[32768] = {1, 2, 3}; /* one token, with room for any model's hidden size */
    moejit_block_options options = {sizeof options, .part.layer = 0, .type = MOEJIT_TYPE_F32};
    moejit_context *gpu = NULL;
    moejit_checkpoint *model = NULL;
    moejit_block *block = NULL;
    void *x = NULL, *y = NULL; /* or use cudaMalloc, or a framework's allocator */
    int failed = moejit_context_create(NULL, &gpu) || moejit_checkpoint_open(argv[argc - 1], &model) ||
        moejit_block_load(model, gpu, &options, &block) || moejit_malloc(gpu, sizeof row, &x) ||
        moejit_malloc(gpu, sizeof row, &y) || moejit_copy(gpu, x, row, sizeof row) ||
        moejit_block_run(block, &(moejit_layer_args){sizeof(moejit_layer_args), 1, x, .output = y}) ||
        moejit_copy(gpu, row, y, sizeof *row);
    failed ? fprintf(stderr, "%s\n", moejit_last_error()) : printf("output[0] = %.3g\n", row[0]);
    moejit_free(gpu, x), moejit_free(gpu, y);
    moejit_block_destroy(block), moejit_checkpoint_close(model), moejit_context_destroy(gpu);
    return failed;
}
