// The config of the Hopper loop as a traits type. The loop's code takes it as a template parameter,
// always named C, beside the problem P. hopper.cu reads the Knobs that it extends.
#pragma once

#include "gemm/epilogue/cluster_sum.cuh"
#include "gemm/epilogue/epilogue.cuh"
#include "gemm/families/hopper/smem_layout.h"
#include "gemm/operands/input.cuh"
#include "gemm/operands/row_scales.cuh"

constexpr int CONSUMER_FEATURES = MJ_CONSUMER_STRIPS * STRIP;

template <class P, class Knobs> struct HopperConfig : Knobs {
    using Knobs::ROWS, Knobs::STAGE_K_BLOCKS;

    static constexpr int TILE_STRIPS = MJ_CONSUMER_STRIPS * Knobs::CONSUMERS;
    static constexpr int CLUSTER = Knobs::MULTICAST * Knobs::SPLIT_K;

    static_assert(Knobs::STAGES >= 2, "one stage loads while another is multiplied");
    static_assert(!(P::PROMOTE && KBlock<P>::HAS_OFFSET),
                  "promoting an offset needs each row's sum, which this loop does not compute");

    // PRODUCERS threads run produce_tile(). If TMA loads the rows, that is one warp, or all four
    // where there are block scales to stage. If the rows must be gathered, three warps do that and
    // stage the scales. The fourth then loads the weights and RELAYS: it runs the proxy fence,
    // which stalls a thread until all its loads have landed, so that no consumer has to.
    static constexpr bool RELAYS = !Knobs::INPUT_BOX;
    static constexpr int PRODUCERS = RELAYS ? 96 : P::InputScales::HAS_BLOCKS ? 128 : 32;

    using Rows = StagedRows<P, ROWS, 128>;
    using Maxima = RowMaxima<P, ROWS, TILE_STRIPS>;
    using Parts = ClusterSum<Knobs::SPLIT_K, ROWS>;

    static constexpr int BOX_BYTES = Knobs::OUTPUT_BOX * Knobs::OUTPUT_LINE;
    static constexpr mj_hopper_optional OPTIONAL =
        mj_hopper_optional_of({ROWS, Knobs::CONSUMERS, Knobs::SPLIT_K, Knobs::STORE_BUFFERS,
                               BOX_BYTES, RowScales<P, ROWS, PRODUCERS>::K_BLOCK_BYTES, P::SPANS,
                               SCALE_WARPS<P> != 0, !Knobs::SWAP_AB});
    static_assert(OPTIONAL.inbox_bytes == Parts::INBOX_BYTES &&
                  OPTIONAL.inboxes_at - OPTIONAL.maxima_at == Maxima::SIZE);

    // A stage is full once the thread that issues TMA, the relay warp and every thread that stages
    // scales have arrived.
    static constexpr bool HAS_SCALES = OPTIONAL.scale_bytes > 0;
    static constexpr int ARRIVALS = 1 + RELAYS + (HAS_SCALES ? PRODUCERS : 0);

    // Where K block `index` of the tile's strip `slot` lies in a stage's weights.
    static DEV int weights_at(int slot, int index)
    {
        return Weights<P>::template staged_at<TILE_STRIPS, STAGE_K_BLOCKS>(slot, index);
    }
};

// The kernel's argument, which is mj_mapped_params with the problem in its type.
template <class P> struct Maps {
    Params<P> gemm;
    mj_tensor_map weights, input, output;
};
static_assert(sizeof(Maps<void>) == sizeof(mj_mapped_params));
