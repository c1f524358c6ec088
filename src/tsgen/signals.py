"""Handlers for SIGINT and SIGTERM, which are treated identically."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
SignalHandler = Callable[[int, Any], Any]


def install_stop_handler(handler: SignalHandler) -> dict[int, Any]:
    """Install `handler` and return the previous handlers. No-op outside the main thread, which alone receives signals."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {signal_number: signal.signal(signal_number, handler) for signal_number in STOP_SIGNALS}


@contextmanager
def override_stop_handler(handler: SignalHandler = signal.default_int_handler) -> Iterator[None]:
    """Use `handler` within the block. By default, both signals raise KeyboardInterrupt."""
    previous_handlers = install_stop_handler(handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, signal.SIG_DFL if previous_handler is None else previous_handler)


@contextmanager
def clean_up_on_termination(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` if SIGTERM ends the process within the block. Its default action skips `finally` clauses."""

    def terminate(signal_number: int, _: Any) -> None:
        clean_up()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if should_install := is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        if should_install:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
