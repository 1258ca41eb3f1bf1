// A route's expert, weights and router weight, where a layer's shared expert may be folded in.
//
// Under FOLDS_SHARED, the shared expert is the last of each token's TOP_K slots. The layer's rows
// count that slot, but the ids and the router's weights lack it.
#pragma once

#include "gemm/groups.cuh"
#include "moe/combine.cuh"
#include "moe/ids.cuh"

template <class P> DEV bool is_shared(u32 route)
{
    return P::FOLDS_SHARED && route % P::TOP_K == P::TOP_K - 1;
}

// A route's number among those that the router chose.
template <class P> DEV u32 among_chosen(u32 route)
{
    return P::FOLDS_SHARED ? route - route / P::TOP_K : route;
}

// The expert of an unsorted route, or P::EXPERTS if it has none. The shared expert is number 0 of
// its own weights.
template <class P> DEV int expert_at(const Params<P> &p, u32 route)
{
    if (is_shared<P>(route))
        return 0;
    return expert_of<P::EXPERTS, P::TOP_K - P::FOLDS_SHARED>(p.ids, among_chosen<P>(route));
}

// The arguments with the weights that a route reads, so that no other code tells the two kinds of
// expert apart. The compiler keeps only the fields of the copy that are used.
template <class P> DEV decltype(auto) params_for(const Params<P> &p, u32 route)
{
    if constexpr (P::FOLDS_SHARED) {
        Params<P> own = p;
        if (is_shared<P>(route)) {
            own.weights = p.links.shared.weights;
            own.weight_scales = p.links.shared.scales;
            own.bias = p.links.shared.bias;
        }
        return own;
    } else {
        return p;
    }
}

template <class P> DEV float router_weight_of(const Params<P> &p, int route)
{
    if (is_shared<P>(route))
        return P::FUSES_COMBINE ? shared_gate<P::LOGITS>(p.links.terms, route / P::TOP_K) : 1;
    return p.router_weights[int(among_chosen<P>(route))];
}
