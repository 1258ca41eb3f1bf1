/* An open checkpoint. */
#pragma once

#include "checkpoint/architectures/architecture.h"
#include "checkpoint/files/read.h"
#include "checkpoint/quantization/quantization.h"

/* What a tensor of a decoder layer belongs to. */
typedef enum mj_region { MJ_OUTSIDE_BLOCK, MJ_IN_BLOCK, MJ_IN_EXPERTS } mj_region;

/* What differs between a folder of safetensors and a GGUF file.
 *
 * Names are space-separated alternatives, of which the first that exists counts. Those of a block's
 * parts are relative to the block, or to the layer if they start with "/". */
typedef struct mj_container {
    const char *roots;                  /* what comes before a layer's number */
    const char *blocks;                 /* within a layer, where "." is the layer itself */
    const mj_spelling *routed, *shared; /* each list ends with one that has no names */
    const char *shared_prefixes;
    const char *routers, *corrections, *shared_gates;
    const char *latent_in, *latent_out, *latent_norm;
    /* llama.cpp takes widths, and some optional parts of a block, from the tensors themselves. */
    bool tensors_decide;

    /* `name` is relative to the layer, and `block` is where that layer's block was found. */
    mj_region (*region_of)(const char *name, const char *block);
    /* Each fills in a source whose n and k are set, from the tensors of a linear module or from one
     * expert's part of a stack. It refuses any tensor that it has no use for, except a bias.
     * `stack` leaves the origin 0 where that depends on how the block lays out its matrices. */
    moejit_status (*module)(const moejit_checkpoint *checkpoint, const char *name,
                            moejit_source *source);
    moejit_status (*stack)(const moejit_checkpoint *checkpoint, const char *name, uint32_t expert,
                           moejit_source *source);
} mj_container;

struct moejit_checkpoint {
    const mj_container *container;
    mj_model model;
    json_t *config; /* config.json, or GGUF's metadata */
    mj_quantization quantization;
    mj_tensors tensors;
    char root[48];                  /* the one of the container's that this checkpoint uses */
    struct mj_derived_set *derived; /* one for each layer */

    bool is_config_only;
    uint32_t implied_scale_type; /* 0 means the quantization tool's usual one */
    json_t *singled_out;         /* block/implied.c: the experts that the config names by number */
};

/* Each fills in the container, the model, and unless is_config_only, the tensors. */
moejit_status mj_folder_open(moejit_checkpoint *checkpoint, const char *folder);
moejit_status mj_gguf_open(moejit_checkpoint *checkpoint, const char *path);

/* One expert's part of a tensor that has all the experts along its first dimension. */
moejit_status mj_slice_stack(const moejit_checkpoint *checkpoint, const mj_stored *stack,
                             uint32_t expert, moejit_tensor *slice);

/* Fills in the tensors of one expert's part of a folder's stack. Unless their names give the
 * origin, mj_stack_source() must then set it. */
moejit_status mj_find_in_stack(const mj_tensors *tensors, const char *name, uint32_t experts,
                               uint32_t expert, moejit_source *source);

/* Refuses a tensor whose name is `name`, one of the separators and more, unless that suffix is
 * listed. */
moejit_status mj_refuse_other_suffixes(const moejit_checkpoint *checkpoint, const char *name,
                                       const char *separators, const char *suffixes,
                                       const char *reason);

static inline moejit_status mj_require_tensors(const moejit_checkpoint *checkpoint)
{
    return checkpoint->is_config_only
               ? mj_fail(MOEJIT_ERR_INVALID, "only config.json was opened, so there are no tensors")
               : MOEJIT_OK;
}
