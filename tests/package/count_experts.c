/* A host of the checkpoint library: prints how many experts a checkpoint has, or why it can't. */
#include <moejit/checkpoint.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    moejit_checkpoint *checkpoint;
    moejit_checkpoint_info info = {.struct_size = sizeof info};
    if (moejit_checkpoint_open(argv[argc - 1], &checkpoint) ||
        moejit_checkpoint_query(checkpoint, &info))
        puts(moejit_last_error());
    else
        printf("%u experts\n", info.experts);
    moejit_checkpoint_close(checkpoint);
    return 0;
}
