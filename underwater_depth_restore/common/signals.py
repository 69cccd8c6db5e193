"""Handling of SIGINT and SIGTERM, for a clean stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def install_stop_handlers() -> list[int]:
    """Install handlers that append each stop signal to the returned list, so the current frame can complete."""
    received_signals: list[int] = []
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda received, _: received_signals.append(received))
    return received_signals


@contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Call `install_stop_handlers`, and restore the previous handlers on exit."""
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in STOP_SIGNALS}
    try:
        yield install_stop_handlers()
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise KeyboardInterrupt. By default it skips `finally` blocks, which orphans child processes."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
