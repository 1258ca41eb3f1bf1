/* A config.json with no weights, and the layers that it implies. */
#include "support/fuzz.h"

#include <moejit/checkpoint.h>

enum { LAYERS = 3 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moejit_checkpoint *checkpoint;
    fuzz_write("config.json", data, size);
    if (!fuzz_accepts(moejit_checkpoint_open_config(fuzz_folder(), 0, &checkpoint)))
        return 0;
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        moejit_layer_desc desc = {.struct_size = sizeof desc};
        if (!moejit_checkpoint_has_experts(checkpoint, layer))
            continue;
        fuzz_accepts(moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){layer}, &desc));
        fuzz_ok(moejit_checkpoint_layer(checkpoint, &(moejit_part_of_layer){layer, 1, 2}, &desc));
    }
    moejit_checkpoint_close(checkpoint);
    return 0;
}
