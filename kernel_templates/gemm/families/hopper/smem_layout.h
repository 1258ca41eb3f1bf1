/* The smem layout of the Hopper loop. The library sizes a launch from it, and the kernel finds its
 * buffers with it. Parts that the swizzle needs aligned come first.
 *
 *     rows            [stage][K block][row][128 bytes]
 *     weights         [stage][...], as Weights::staged_at() says
 *     store buffers   [strip][buffer][box]        \
 *     row maxima      f32 [strip][row]             |  mj_hopper_optional: a part
 *     split-K inboxes [owned strip][other CTA]     |  that is not used takes no room
 *     block scales    [stage][K block]            /
 *     control         the inboxes' mbarrier, then each stage's tile and mbarriers
 */
#pragma once

#include "formats/layout.h"

enum {
    MJ_CONSUMER_STRIPS = 4, /* one for each warp of a warpgroup */
    MJ_ROW_BLOCK = 64,      /* the M of a wgmma, which counts rows in the flipped family */
    MJ_FLIPPED_MOST_SCALE_GROUPS = 8, /* of the weights, for each consumer and span */

    /* What the control part may take: once, and for each stage. */
    MJ_HOPPER_CONTROL_BYTES = 16,
    MJ_HOPPER_STAGE_CONTROL_BYTES = 64
};

typedef struct mj_hopper_sizes {
    uint32_t rows, consumers, split_k;
    uint32_t store_buffers, box_bytes; /* of each consumer warp */
    uint32_t row_scale_bytes, spans;   /* of a K block */
    bool has_maxima, stages_weight_scales;
} mj_hopper_sizes;

/* The offsets count from the first store buffer. */
typedef struct mj_hopper_optional {
    uint32_t maxima_at, inboxes_at, scales_at;
    uint32_t inbox_bytes; /* of one strip */
    uint32_t scale_bytes; /* of one K block */
} mj_hopper_optional;

MJ_CONSTEXPR mj_hopper_optional mj_hopper_optional_of(mj_hopper_sizes s)
{
    const uint32_t strips = MJ_CONSUMER_STRIPS * s.consumers;
    const uint32_t owned_strips = (strips + s.split_k - 1) / s.split_k;
    const uint32_t weight_scale_bytes = 4 * s.consumers * s.spans * MJ_FLIPPED_MOST_SCALE_GROUPS;
    mj_hopper_optional out = {0};
    out.inbox_bytes = (s.split_k - 1) * 4 * s.rows * MJ_STRIP;
    out.scale_bytes = s.row_scale_bytes + (s.stages_weight_scales ? weight_scale_bytes : 0);
    out.maxima_at = strips * s.store_buffers * s.box_bytes;
    out.inboxes_at = out.maxima_at + (s.has_maxima ? 4 * strips * s.rows : 0);
    out.scales_at = out.inboxes_at + owned_strips * out.inbox_bytes;
    return out;
}
