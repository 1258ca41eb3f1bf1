"""Expert parallelism, on torch.distributed."""

import torch
import torch.distributed as dist
from torch import Tensor

from ._tensors import expect_shape
from .layer import Layer


def local_experts(experts: int, group: dist.ProcessGroup | None = None) -> range:
    """This rank's even share of a layer's experts."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if experts < ranks:
        raise ValueError(f"{ranks} ranks can't share {experts} experts")
    return range(experts * rank // ranks, experts * (rank + 1) // ranks)


class ExpertParallel(torch.nn.Module):
    """A layer whose experts are spread over a group, in the order of the ranks.

    `local` holds this rank's experts, as load_experts() gives them. Each rank brings tokens of its
    own, perhaps none. A token travels once to each rank that has any of its experts, and
    comes back as their weighted sum. Making and calling it are collective.
    """

    bounds: Tensor

    def __init__(self, local: Layer, group: dist.ProcessGroup | None = None) -> None:
        super().__init__()
        if local.has_router or local.shared is not None or local.latent is not None:
            raise ValueError("the local layer must have no router, no shared expert and no latent")
        if local.expert_map is not None:
            raise ValueError("the local layer must have no expert_map: it gets local ids")
        self.local, self.group = local, group
        device, ranks = local.routed.down.weight.device, dist.get_world_size(group)
        counts = self._exchange(torch.full([ranks], local.num_experts, device=device))
        bounds = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        self.register_buffer("bounds", bounds, persistent=False)
        self.first_expert = int(bounds[dist.get_rank(group)])

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """As Layer, with ids that count the experts of all the ranks."""
        if torch.is_grad_enabled() and (hidden_states.requires_grad or top_k_weights.requires_grad):
            raise NotImplementedError("ExpertParallel has no backward: call it under no_grad()")
        expect_shape(top_k_index, "ids", *hidden_states.shape[:-1], top_k_index.shape[-1])
        expect_shape(top_k_weights, "weights", *top_k_index.shape)
        x, ids, weights = (
            given.reshape(-1, given.shape[-1])
            for given in (hidden_states, top_k_index.long(), top_k_weights.float())
        )
        first, end = self.bounds[:-1, None, None], self.bounds[1:, None, None]
        wanted = ((ids >= first) & (ids < end)).any(-1)  # [ranks, tokens]
        tokens, counts = wanted.nonzero()[:, 1], wanted.sum(1)
        sent, received = counts.tolist(), self._exchange(counts).tolist()

        x_in, ids_in, weights_in = (
            self._exchange(rows[tokens], sent, received) for rows in (x, ids, weights)
        )
        # The ids of other ranks' experts fall outside the local range, so the layer skips them.
        terms = self.local(x_in, ids_in - self.first_expert, weights_in)
        terms = self._exchange(terms, received, sent)

        # index_add_() adds repeated indices in no fixed order. A token appears at most once in one
        # rank's terms, so adding them rank by rank gives the same bits on every run.
        output = x.new_zeros(x.shape, dtype=torch.float32)
        for own_tokens, own_terms in zip(
            torch.split(tokens, sent), torch.split(terms, sent), strict=True
        ):
            output.index_add_(0, own_tokens, own_terms.float())
        return output.to(x.dtype).view(hidden_states.shape)

    def _exchange(
        self, rows: Tensor, sent: list[int] | None = None, received: list[int] | None = None
    ) -> Tensor:
        arrived = rows.new_empty(sum(received) if received else len(rows), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows, received, sent, group=self.group)
        return arrived
