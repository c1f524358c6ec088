"""Tracing a step's operators on a CPU, to check and to simulate what a CUDA graph would record."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

# These read a tensor, size their output by its values, or copy from the host.
SYNCHRONIZING = {
    "_linalg_check_errors", "_local_scalar_dense", "_unique2", "allclose", "bincount", "equal", "is_nonzero",
    "item", "lift_fresh", "masked_scatter", "masked_select", "nonzero", "unique_consecutive", "unique_dim",
}  # fmt: skip


class OperatorTrace(TorchDispatchMode):
    """Records each operator with its arguments and its result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace != "profiler":
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    def describe_calls(self):
        """Return each call with the shapes of its tensors and the values of its Python scalars."""

        def describe(value):
            return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value

        return [
            repr((operator, tree_map(describe, (args, kwargs)))) for operator, args, kwargs, _ in self.calls
        ]

    def find_synchronizing_operators(self):
        names = set()
        for operator, args, _, _ in self.calls:
            name = operator.overloadpacket.__name__
            is_indexing = name in ("index", "index_put", "index_put_", "_index_put_impl_")
            has_mask = is_indexing and any(i is not None and i.dtype == torch.bool for i in args[1])
            if name in SYNCHRONIZING or has_mask:
                names.add(name)
        return names

    @torch.no_grad()
    def replay(self):
        """Run the recorded operators again on the same memory with the same scalars, as a graph does."""
        for operator, args, kwargs, recorded in self.calls:
            result = operator(*args, **kwargs)
            for target, source in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(target, torch.Tensor) and target.data_ptr() != source.data_ptr():
                    target.copy_(source)


class SimulatedRecorder:
    """A stand-in for `GraphRecorder` that replays a trace."""

    def __init__(self, device):
        self.replay_count = 0

    def warm_up(self, function):
        return function()

    def capture(self, function):
        with OperatorTrace() as trace:
            result = function()

        def replay():
            self.replay_count += 1
            trace.replay()

        return replay, result
