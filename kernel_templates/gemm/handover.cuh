// Lets a layer's down GEMM start on the SMs that its up GEMM has left, while the last CTAs of up
// still run. That hides up's uneven last wave, and the time that down takes to fill its pipeline.
//
// Both take the experts in order. A CTA of up holds back its PDL trigger until it has written all
// its rows of the first few experts, and fences before it triggers. A kernel starts only once every
// CTA of the previous one has triggered, and PTX orders such a fence before that start. So down may
// multiply those experts at once, and waits for up to end only when it reaches a later one. No
// thread ever polls memory.
//
//     up     | experts below n | the rest |
//     down                            | experts below n | PDL wait | the rest |
//
// The library sets n, and leaves it 0 where it would not pay. Both classes below then just wait
// and trigger before the first tile.
#pragma once

#include "gemm/groups.cuh"
#include "ptx/pdl.cuh"

template <class P>
constexpr bool IS_SORTED_UP = P::SORTED_BY_LAYER && P::GATING != Gating::no_activation;

// The experts that this GEMM must finish before it triggers.
template <class P> DEV int given_experts(const Params<P> &p)
{
    return IS_SORTED_UP<P> ? p.links.handover.given : 0;
}

// The experts whose input is complete when this GEMM starts.
template <class P> DEV int taken_experts(const Params<P> &p)
{
    return P::SORTED_BY_LAYER && !IS_SORTED_UP<P> ? p.links.handover.taken : 0;
}

// One thread calls this, after a barrier with all the threads that have stored rows. Down may read
// them with TMA, which needs the proxy fence.
DEV void hand_over()
{
    fence_proxy_async_global();
    __threadfence();
    pdl_launch();
}

// For a CTA that has one tile. All its threads call begin() before they read the input, and end()
// after they have stored the output.
template <class P> struct TileHandover {
    const Params<P> &p;
    const Tile<P> &tile;

    // The last CTA always waits, so that down can't end before up does.
    DEV void begin() const
    {
        if (tile.expert >= taken_experts(p) || blockIdx.x + 1 == gridDim.x)
            pdl_wait();
        if (tile.expert >= given_experts(p))
            pdl_launch();
    }

    DEV void end() const
    {
        if (!IS_SORTED_UP<P> || tile.expert >= given_experts(p))
            return;
        __syncthreads(); // Every warp has stored its rows.
        if (threadIdx.x == 0)
            hand_over();
    }
};

// For the producers of a persistent CTA, whose tiles come in the order of their experts.
template <class P> class PersistentHandover
{
    const Params<P> &p;
    bool has_waited = false, has_triggered = false;

    DEV void wait()
    {
        pdl_wait();
        has_waited = true;
        if (given_experts(p) == 0) {
            pdl_launch();
            has_triggered = true;
        }
    }

  public:
    DEV explicit PersistentHandover(const Params<P> &params) : p(params) {}

    // Call this before reading a tile's input.
    DEV void begin(const Tile<P> &tile)
    {
        if (!has_waited && tile.expert >= taken_experts(p))
            wait();
    }

    // Call this once the consumers have stored all the tiles before this one.
    DEV void passed(const Tile<P> &tile)
    {
        if (IS_SORTED_UP<P> && !has_triggered && tile.expert >= given_experts(p)) {
            if (threadIdx.x % 128 == 0)
                hand_over();
            has_triggered = true;
        }
    }

    // Call this after the last tile. await_stores() must wait until the consumers have stored it.
    template <class Await> DEV void end(Await await_stores)
    {
        if (!has_waited)
            wait();
        if (IS_SORTED_UP<P> && !has_triggered && threadIdx.x % 128 == 0) {
            await_stores();
            hand_over();
        }
    }
};
