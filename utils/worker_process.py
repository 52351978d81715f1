"""Start-up and termination of a worker process. Imports are few, because they delay every worker's start."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

from .image_limits import configure_pillow


def initialize_worker(parent_pid: int) -> None:
    """Configure a new worker: it ignores SIGINT, and exits when the process `parent_pid` ends for any reason."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    configure_pillow()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Postpone SIGINT until the block ends, so that it cannot interrupt the start of a process.

    A process started in the block inherits the blocked signal, which protects it until `initialize_worker` runs.
    """
    deferred_signals: list[int] = []
    with ExitStack() as cleanup:
        cleanup.callback(lambda: signal.raise_signal(signal.SIGINT) if deferred_signals else None)
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGINT)):
            cleanup.callback(
                signal.signal,
                signal.SIGINT,
                signal.signal(signal.SIGINT, lambda number, _: deferred_signals.append(number)),
            )
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # if loky started it, that would unblock SIGINT
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def call_with_timeout(timeout_seconds: float, function: Callable[..., object], *arguments: object) -> object:
    """Return `function(*arguments)`, or terminate this process if the call takes longer than `timeout_seconds`."""
    configure_pillow()
    timer = threading.Timer(timeout_seconds, os._exit, [1])
    timer.start()
    try:
        return function(*arguments)
    finally:
        timer.cancel()
