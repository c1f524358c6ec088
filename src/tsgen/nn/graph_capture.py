"""Recording a function's kernels as a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


class GraphRecorder:
    """Captures graphs that share one memory pool, so a graph's outputs last only until any other is replayed."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()

    def warm_up[Result](self, function: Callable[[], Result]) -> Result:
        """Run `function` eagerly on the capture stream, which allocates the libraries' workspaces for it."""
        with self._use_stream():
            return function()

    def capture[Result](self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Record `function` without running it. Return the replay function, and the outputs that it fills."""
        graph = torch.cuda.CUDAGraph()
        with self._use_stream(), _refuse_synchronization():
            # The generator allocates tensors here that later captures update, so none may be an inference tensor.
            with torch.inference_mode(False):
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                self._end_capture(graph)
        return graph.replay, result

    def _end_capture(self, graph: torch.cuda.CUDAGraph) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # An invalidated capture leaves the generator in capture mode, where eager draws fail.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise

    @contextmanager
    def _use_stream(self) -> Iterator[None]:
        torch.cuda.synchronize(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            yield
        torch.cuda.synchronize(self.device)


@contextmanager
def _refuse_synchronization() -> Iterator[None]:
    """Make a synchronizing operator raise before it reaches the driver and invalidates the capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)
