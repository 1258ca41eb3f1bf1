/* Filling every array of a layer's arguments that comes from the checkpoint. */
#include "checkpoint/loading/loading.h"

#include "formats/types.h"

#include <moejit/reference.h>

#include <stdlib.h>
#include <string.h>

mj_packed_linear mj_packed_linear_at(const moejit_layer_desc *d, moejit_layer_args *a, int index)
{
    const bool is_shared = index >= 3;
    const moejit_mlp *mlp = is_shared ? &d->shared : &d->routed;
    moejit_mlp_args *args = is_shared ? &a->shared : &a->routed;
    const uint32_t first = is_shared ? MOEJIT_SHARED : 0, experts = is_shared ? 1 : d->experts;
    const uint32_t up = mlp->gating <= MOEJIT_GATING_INTERLEAVED ? MOEJIT_GATE_UP : MOEJIT_UP;
    const mj_packed_linear linears[] = {
        {first + MOEJIT_GATE, experts, &mlp->gate, &args->gate, &d->mixed.gate, &a->mixed.gate},
        {first + up, experts, &mlp->up, &args->up, &d->mixed.up, &a->mixed.up},
        {first + MOEJIT_DOWN, experts, &mlp->down, &args->down, &d->mixed.down, &a->mixed.down},
        {MOEJIT_LATENT_IN, 1, &d->latent.in, &a->latent.in},
        {MOEJIT_LATENT_OUT, 1, &d->latent.out, &a->latent.out}};
    mj_packed_linear linear = linears[is_shared ? index - 3 : index];
    if (is_shared || !linear.second->experts) {
        linear.second = NULL;
        linear.second_args = NULL;
    }
    return linear;
}

typedef struct filling {
    const moejit_checkpoint *checkpoint;
    const moejit_block_options *options;
    mj_staging staging;
    mj_owned *owned;
    void *scratch; /* host memory in which a small array is put together */
} filling;

static moejit_status new_scratch(filling *f, uint64_t bytes)
{
    free(f->scratch);
    f->scratch = malloc(bytes + 1);
    return f->scratch ? MOEJIT_OK : mj_no_memory();
}

/* `pointer` is the address of a field of the arguments. Those are const only for the layer. */
static moejit_status find_room(filling *f, void *pointer, uint64_t bytes, const char *name)
{
    void **room = pointer;
    if (!f->owned)
        return *room ? MOEJIT_OK
                     : mj_fail(MOEJIT_ERR_INVALID, "`arrays` has no room for the %s", name);
    MJ_TRY(mj_allocate(f->staging.to, bytes, room));
    f->owned->arrays[f->owned->count++] = *room;
    f->owned->bytes += bytes;
    return MOEJIT_OK;
}

static moejit_status store(filling *f, void *pointer, const void *from, uint64_t bytes,
                           const char *name)
{
    MJ_TRY(find_room(f, pointer, bytes, name));
    return mj_upload(f->staging.to, *(void **)pointer, from, bytes);
}

static moejit_status fill_weights(filling *f, const mj_packed_linear *l,
                                  const mj_selection *selection, moejit_range experts)
{
    moejit_matrix matrices[2] = {l->desc->weights, l->desc->weights};
    const uint32_t seconds = l->second ? l->second->experts : 0;
    matrices[1].format = l->second ? l->second->format : matrices[0].format;
    const uint64_t bytes[2] = {moejit_matrix_bytes(&matrices[0]),
                               moejit_matrix_bytes(&matrices[1])};
    if (!bytes[0] || !bytes[1])
        return MOEJIT_ERR_INVALID;
    MJ_TRY(new_scratch(f, experts.count * sizeof(int32_t)));
    int32_t *places = f->scratch;
    if (l->second) {
        uint32_t found;
        MJ_TRY(mj_place_experts(selection, experts, &matrices[0].format, places, &found));
        if (found != seconds || found == experts.count)
            return mj_fail(
                MOEJIT_ERR_INVALID,
                "`desc` gives %u experts a second format, but %u of the %u lack its first", seconds,
                found, experts.count);
        MJ_TRY(store(f, &l->second_args->places, places, experts.count * sizeof *places, "places"));
        MJ_TRY(find_room(f, &l->second_args->weights, seconds * bytes[1], "second format"));
    }
    MJ_TRY(find_room(f, &l->args->weights, (experts.count - seconds) * bytes[0], "weights"));
    for (uint32_t i = 0; i < experts.count; i++) {
        const int32_t place = l->second ? places[i] : (int32_t)i;
        char *packed = place < 0 ? (char *)l->second_args->weights + (size_t)~place * bytes[1]
                                 : (char *)l->args->weights + (size_t)place * bytes[0];
        MJ_TRY(mj_pack_expert(&f->staging, selection, experts.first + i, &matrices[place < 0],
                              packed));
    }
    return MOEJIT_OK;
}

/* A tensor-parallel rank has the biases of its own rows of gate and up. */
static moejit_status fill_bias(filling *f, const mj_packed_linear *l, const mj_selection *selection,
                               moejit_range experts)
{
    moejit_tensor bias;
    MJ_TRY(mj_find_bias(selection->block, l->projection, &bias));
    if (!bias.data || bias.type != l->desc->bias_type)
        return mj_fail(MOEJIT_ERR_INVALID, "`desc` has a bias of %s, which the layer lacks",
                       moejit_type_name(l->desc->bias_type));
    const size_t size = mj_type_bytes(bias.type), whole = bias.shape[1], own = l->desc->weights.n;
    const bool has_pairs = own < whole && l->projection % MOEJIT_SHARED == MOEJIT_GATE_UP;
    const bool alternates =
        has_pairs && mj_mlp_with(selection->block, l->projection)->is_interleaved;
    const size_t runs = has_pairs && !alternates ? 2 : 1,
                 first = own < whole ? (size_t)selection->width.first * (alternates ? 2 : 1) : 0;
    MJ_TRY(new_scratch(f, experts.count * own * size));
    for (size_t run = 0; run < experts.count * runs; run++)
        memcpy((char *)f->scratch + run * (own / runs) * size,
               (const char *)bias.data +
                   ((experts.first * runs + run) * (whole / runs) + first) * size,
               own / runs * size);
    return store(f, &l->args->bias, f->scratch, experts.count * own * size, "bias");
}

static moejit_status fill_linear(filling *f, const mj_packed_linear *l)
{
    const moejit_block_options *o = f->options;
    const moejit_range experts = l->projection < MOEJIT_SHARED ? o->experts : (moejit_range){0, 1};
    mj_block block;
    mj_selection selection;
    MJ_TRY(mj_locate_projection(f->checkpoint, o->part.layer, l->projection, &block));
    MJ_TRY(mj_select_rank(&block, &o->part, l->projection, &selection));
    /* The packer checks the matrix's size, on which the bias then relies. */
    MJ_TRY(fill_weights(f, l, &selection, experts));
    return l->desc->bias_type ? fill_bias(f, l, &selection, experts) : MOEJIT_OK;
}

static moejit_status fill_floats(filling *f, const float **pointer, const moejit_tensor *tensor,
                                 uint64_t count, const char *name)
{
    if (!tensor->data || mj_element_count(tensor) != count)
        return mj_fail(MOEJIT_ERR_INVALID, "`desc` has a %s, which the layer lacks", name);
    MJ_TRY(new_scratch(f, count * sizeof(float)));
    MJ_TRY(moejit_convert(f->scratch, MOEJIT_TYPE_F32, tensor->data, tensor->type, count));
    return store(f, pointer, f->scratch, count * sizeof(float), name);
}

static moejit_status fill_router_linear(filling *f, const moejit_router_tensors *tensors,
                                        const moejit_layer_desc *d, moejit_linear_args *args)
{
    const uint64_t bytes = moejit_matrix_bytes(&d->router_linear.weights),
                   bias_bytes = d->router_linear.weights.n * sizeof(float);
    if (!bytes)
        return MOEJIT_ERR_INVALID;
    MJ_TRY(new_scratch(f, bias_bytes + bytes));
    void *bias = f->scratch, *weights = (char *)f->scratch + bias_bytes;
    MJ_TRY(mj_write_router_linear(tensors, d, weights, bias));
    if (d->router_linear.bias_type)
        MJ_TRY(store(f, &args->bias, bias, bias_bytes, "router's bias"));
    return store(f, &args->weights, weights, bytes, "router's weights");
}

static moejit_status fill_expert_map(filling *f, uint32_t all, const int32_t **pointer)
{
    const moejit_range own = f->options->experts;
    MJ_TRY(new_scratch(f, all * sizeof(int32_t)));
    int32_t *map = f->scratch;
    for (uint32_t expert = 0; expert < all; expert++)
        map[expert] = expert - own.first < own.count ? (int32_t)(expert - own.first) : -1;
    return store(f, pointer, map, all * sizeof *map, "expert_map");
}

static moejit_status fill_all(filling *f, const moejit_layer_desc *d, moejit_layer_args *a)
{
    const bool has_norm = d->latent.norm_epsilon > 0;
    moejit_router_tensors tensors = {.struct_size = sizeof tensors};
    if (d->router_linear.weights.n || d->router.correction || has_norm)
        MJ_TRY(moejit_checkpoint_router(f->checkpoint, f->options->part.layer, &tensors));
    if (d->router_linear.weights.n)
        MJ_TRY(fill_router_linear(f, &tensors, d, &a->router_linear));
    if (d->router.correction)
        MJ_TRY(fill_floats(f, &a->correction, &tensors.correction,
                           f->checkpoint->model.info.experts, "correction"));
    if (has_norm)
        MJ_TRY(fill_floats(f, &a->latent.norm_weight, &tensors.latent_norm,
                           d->routed.down.weights.n, "latent norm"));
    if (d->global_experts)
        MJ_TRY(fill_expert_map(f, d->global_experts, &a->expert_map));
    for (int i = 0; i < MJ_PACKED_LINEARS; i++) {
        const mj_packed_linear linear = mj_packed_linear_at(d, a, i);
        if (linear.desc->weights.n)
            MJ_TRY(fill_linear(f, &linear));
    }
    return MOEJIT_OK;
}

moejit_status mj_fill_arrays(const moejit_checkpoint *checkpoint, const mj_destination *to,
                             const moejit_block_options *options, const moejit_layer_desc *desc,
                             moejit_layer_args *arrays, mj_owned *owned)
{
    filling f = {checkpoint, options, {to}, owned};
    const moejit_status status = fill_all(&f, desc, arrays);
    free(f.scratch);
    return mj_staging_finish(&f.staging, status);
}

moejit_status moejit_block_fill(const moejit_checkpoint *checkpoint, moejit_context *context,
                                const moejit_block_options *options,
                                const moejit_layer_args *arrays)
{
    moejit_block_options o;
    moejit_layer_desc desc;
    moejit_layer_args a;
    mj_destination to;
    MJ_TRY(mj_read_struct(&a, sizeof a, arrays, "moejit_layer_args"));
    MJ_TRY(mj_resolve_block(checkpoint, options, &o, &desc));
    MJ_TRY(mj_destination_init(&to, context, &o));
    return mj_fill_arrays(checkpoint, &to, &o, &desc, &a, NULL);
}
