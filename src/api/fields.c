/* The tables of each descriptor's fields, from which records are written and parsed. */
#include "api/fields.h"

#include <moejit/moejit.h>

/* OWNER is the struct whose fields are being listed. */
#define FIELD(name, ...) {#name, offsetof(OWNER, name), sizeof(((OWNER *)0)->name), __VA_ARGS__}
#define NUMBER(name) FIELD(name, MJ_FIELD_NUMBER)
#define FLOAT(name) FIELD(name, MJ_FIELD_FLOAT)
#define TEXT(name) FIELD(name, MJ_FIELD_TEXT)
#define ENUM(name, words) FIELD(name, MJ_FIELD_ENUM, mj_name_##words)
#define STRUCT(name, list) FIELD(name, MJ_FIELD_STRUCT, .members = (list))

// clang-format off
#define OWNER moejit_matrix
static const mj_desc_field matrix[] = {
    FIELD(format, MJ_FIELD_FORMAT), ENUM(layout, layout), NUMBER(n), NUMBER(k), NUMBER(interleaved),
    {0}};
#undef OWNER

#define OWNER moejit_scaling
static const mj_desc_field scaling[] = {ENUM(recipe, recipe), NUMBER(swizzled), {0}};
#undef OWNER

#define OWNER moejit_router
static const mj_desc_field router[] = {
    ENUM(scoring, scoring), ENUM(logits_type, type), NUMBER(normalize), FLOAT(factor),
    NUMBER(correction), NUMBER(groups), NUMBER(top_groups), NUMBER(flags), {0}};
#undef OWNER

#define OWNER moejit_activation
static const mj_desc_field activation[] = {
    ENUM(function, function), FLOAT(alpha), FLOAT(beta), FLOAT(limit), TEXT(expression), {0}};
#undef OWNER

#define OWNER moejit_linear
static const mj_desc_field linear[] = {
    STRUCT(weights, matrix), STRUCT(weight_scaling, scaling), NUMBER(weight_alignment),
    ENUM(bias_type, type), ENUM(input_type, type), ENUM(input_recipe, recipe),
    NUMBER(fast_accumulation), TEXT(config), {0}};
#undef OWNER

#define OWNER moejit_mlp
static const mj_desc_field mlp[] = {
    ENUM(gating, gating), STRUCT(gate, linear), STRUCT(up, linear), STRUCT(down, linear), {0}};
#undef OWNER

#define OWNER moejit_latent
static const mj_desc_field latent[] = {
    STRUCT(in, linear), STRUCT(out, linear), FLOAT(norm_epsilon), {0}};
#undef OWNER

#define OWNER moejit_second_format
static const mj_desc_field second[] = {FIELD(format, MJ_FIELD_FORMAT), NUMBER(experts), {0}};
#undef OWNER

#define OWNER moejit_mixed
static const mj_desc_field mixed[] = {
    STRUCT(gate, second), STRUCT(up, second), STRUCT(down, second), {0}};
#undef OWNER

#define OWNER moejit_layer_desc
static const mj_desc_field layer[] = {
    NUMBER(experts), NUMBER(top_k), NUMBER(max_tokens), ENUM(type, type), NUMBER(alignment),
    STRUCT(routed, mlp), STRUCT(shared, mlp), STRUCT(activation, activation),
    STRUCT(router, router), ENUM(id_type, type), NUMBER(weights_input), NUMBER(shared_gate),
    NUMBER(unreduced), NUMBER(global_experts), NUMBER(capacity), NUMBER(max_multiprocessors),
    NUMBER(batch_invariant), NUMBER(dependent_launch), FLOAT(shared_limit),
    NUMBER(max_workspace_bytes), STRUCT(latent, latent), ENUM(compute_type, type),
    STRUCT(router_linear, linear), STRUCT(mixed, mixed), {0}};
#undef OWNER

#define OWNER moejit_gemm_desc
static const mj_desc_field gemm[] = {
    NUMBER(experts), STRUCT(weights, matrix), NUMBER(top_k), NUMBER(max_tokens),
    ENUM(input_type, type), ENUM(output_type, type), ENUM(bias_type, type), NUMBER(router_weights),
    ENUM(grouping, grouping), ENUM(index_type, type), ENUM(input_rows, rows),
    ENUM(output_rows, rows), NUMBER(input_alignment), NUMBER(output_alignment),
    NUMBER(weight_alignment), FIELD(buckets, MJ_FIELD_BUCKETS), TEXT(config), NUMBER(block_rows),
    NUMBER(rows), ENUM(input_layout, layout), ENUM(output_layout, layout),
    STRUCT(input_scaling, scaling), STRUCT(weight_scaling, scaling), NUMBER(fast_accumulation),
    NUMBER(split_k), ENUM(scatter_add, type), ENUM(compute_type, type), {0}};
#undef OWNER

#define OWNER moejit_quantize_desc
static const mj_desc_field quantize[] = {
    NUMBER(k), ENUM(input_type, type), ENUM(output_type, type), ENUM(recipe, recipe),
    NUMBER(given_scale), NUMBER(input_alignment), NUMBER(output_alignment), {0}};
#undef OWNER

#define OWNER moejit_route_desc
static const mj_desc_field route[] = {NUMBER(experts), NUMBER(top_k), STRUCT(router, router), {0}};
#undef OWNER

#define OWNER moejit_sort_desc
static const mj_desc_field sort[] = {NUMBER(experts), NUMBER(top_k), ENUM(id_type, type), {0}};
#undef OWNER

#define DESC(name) {#name, 0, sizeof(moejit_##name##_desc), MJ_FIELD_STRUCT, .members = (name)}
static const mj_desc_field none[] = {{0}};

const mj_desc_field mj_descs[MJ_PLAN_KINDS] = {
    DESC(gemm), DESC(layer), DESC(quantize), DESC(route), DESC(sort),
    {"swizzle", .members = none}, {"pack", .members = none}};
// clang-format on

const char *mj_name_kind(uint32_t value)
{
    return value < MJ_PLAN_KINDS ? mj_descs[value].name : NULL;
}
