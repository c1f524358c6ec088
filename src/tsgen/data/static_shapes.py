"""The mode in which a training step has fixed shapes and never reads the device, as a CUDA graph requires.

Losses do not branch on the mode. The primitives below them do: they have a packed form, which skips padding and
is faster on a CPU, and a padded form for this mode.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class StaticShapes:
    max_observed_steps: int  # maximum number of steps with an observation in any training window
    deferred_reads: list[tuple[Tensor, Callable[[float], None]]] = field(default_factory=list)

    def defer_read(self, scalar: Tensor, callback: Callable[[float], None]) -> None:
        """Call `callback` with the value of `scalar` after the step, when all such scalars are read at once."""
        self.deferred_reads.append((scalar.detach(), callback))


_active: ContextVar[StaticShapes | None] = ContextVar("static_shapes", default=None)


def get_static_shapes() -> StaticShapes | None:
    """Return the state of the static step that is running, or None outside one."""
    return _active.get()


@contextmanager
def use_static_shapes(max_observed_steps: int) -> Iterator[StaticShapes]:
    with _active.set(state := StaticShapes(max_observed_steps)):
        yield state
