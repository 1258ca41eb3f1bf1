/* Vectors of PyTorch's grouped_mm and scaled_grouped_mm. Either operand is stored as the call takes
 * it, or transposed with "_t" after its name. */
#include "runner.h"

#include <string.h>

/* An operand as the GEMM sees it: rows of K. */
typedef struct operand {
    const void *data;
    uint32_t type, layout, rows, k, matrices;
    moejit_scaling scaling;
    moejit_scales scales;
} operand;

static operand read_operand(const char *along_k, const char *across_k, const char *scales,
                            uint32_t type)
{
    const bool by_column = !tensor(along_k, 0, 0).data;
    const moejit_tensor t = tensor(by_column ? across_k : along_k, 0, 0), s = tensor(scales, 0, 0);
    operand o = {
        .data = device_tensor(by_column ? across_k : along_k, s.data ? MOEJIT_TYPE_NONE : type),
        .type = s.data ? t.type : type};
    if (t.rank != 2 && t.rank != 3)
        check(mj_fail(MOEJIT_ERR_CORRUPT, "%s has %u dimensions", t.name, t.rank));
    o.layout = by_column ? MOEJIT_LAYOUT_COLUMN_MAJOR : MOEJIT_LAYOUT_ROW_MAJOR;
    o.rows = (uint32_t)t.shape[t.rank - 2 + by_column];
    o.k = (uint32_t)t.shape[t.rank - 1 - by_column];
    o.matrices = t.rank == 3 ? (uint32_t)t.shape[0] : 0;
    if (s.data) {
        o.scaling =
            (moejit_scaling){number("group_size") == 32 ? MOEJIT_RECIPE_1X32 : MOEJIT_RECIPE_ROW,
                             !strcmp(text("swizzle"), "32_4_4")};
        o.scales = (moejit_scales){device_tensor(scales, MOEJIT_TYPE_NONE),
                                   .bytes = o.scaling.swizzled ? mj_tensor_bytes(&s) : 0};
    }
    return o;
}

result run_grouped(uint32_t type)
{
    const operand a = read_operand("mat_a", "mat_a_t", "scale_a", type),
                  b = read_operand("mat_b_t", "mat_b", "scale_b", type);
    const bool swapped = a.matrices && !b.matrices, cuts_k = !a.matrices && !b.matrices,
               batched = a.matrices && b.matrices;
    const operand input = swapped ? b : a, weights = swapped ? a : b;
    const moejit_tensor offsets = tensor("offs", 0, 0);
    const moejit_gemm_desc desc = {
        .struct_size = sizeof desc,
        .experts = batched ? a.matrices : (uint32_t)offsets.shape[0],
        .weights = {{weights.type}, weights.layout, weights.rows, cuts_k ? 0 : weights.k},
        .input_type = input.type,
        .output_type = type,
        .grouping = cuts_k    ? MOEJIT_GROUPING_K_OFFSETS
                    : batched ? MOEJIT_GROUPING_BATCHED
                              : MOEJIT_GROUPING_OFFSETS,
        .rows = cuts_k ? input.rows : 0,
        .input_layout = input.layout,
        .output_layout = swapped ? MOEJIT_LAYOUT_COLUMN_MAJOR : MOEJIT_LAYOUT_ROW_MAJOR,
        .input_scaling = input.scaling,
        .weight_scaling = weights.scaling};
    const result y = make_result(type, cuts_k || batched ? desc.experts : 0, a.rows, b.rows);
    multiply(desc, (moejit_gemm_args){
                       .struct_size = sizeof(moejit_gemm_args),
                       .tokens = cuts_k ? input.k : input.rows,
                       .weights = weights.data,
                       .input = input.data,
                       .output = y.data,
                       .input_scales = input.scales,
                       .weight_scales = weights.scales,
                       .offsets = batched ? NULL : device_tensor("offs", MOEJIT_TYPE_NONE)});
    return y;
}
