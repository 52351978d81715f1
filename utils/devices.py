"""Device selection for torch, which only worker processes import: it can crash a process that has loaded FAISS."""

import platform
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar

from ..errors import InputError, ModelError
from ..results import WorkerFailure

T = TypeVar("T")
DEVICES = ("auto", "cpu", "cuda", "mps")


def has_neural_extra() -> bool:
    """Return whether torch and transformers are installed, without importing them."""
    return all(find_spec(name) for name in ("torch", "transformers"))


def may_have_gpu() -> bool:
    """Return whether torch might find a GPU, without importing it. False is certain; True is not."""
    return has_neural_extra() and bool(
        shutil.which("nvidia-smi") or (sys.platform, platform.machine()) == ("darwin", "arm64")
    )


def check_device(device: str) -> None:
    """Raise `InputError` unless `device` is one of `DEVICES`."""
    if device not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")


def require_torch(device: str) -> None:
    """Check that a model can be run with torch on `device`, without importing torch.

    Raises:
        InputError: `device` is not one of `DEVICES`.
        ModelError: torch or transformers is not installed.
    """
    check_device(device)
    if not has_neural_extra():
        raise ModelError(
            "this model or device needs torch and transformers: pip install '.[neural]' in a clone of eigenlens"
        )


def choose_device(device: str) -> str:
    """Return the first working device if `device` is "auto", else `device`. This imports torch: call it in a worker.

    Raises:
        ModelError: `device` is absent, or torch cannot run on it.
    """
    import torch

    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device != "auto" and not availability[device]:
        raise ModelError(f"torch {torch.__version__} finds no {device} device; use --device cpu or auto")
    for candidate in filter(availability.get, availability) if device == "auto" else [device]:
        try:
            (torch.ones(1, device=candidate) + 1).cpu()  # this build may not support the GPU's architecture
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
        else:
            return candidate
    raise ModelError(f"torch {torch.__version__} cannot run on this {device} device ({reason}); use --device cpu")


@contextmanager
def translate_torch_errors(message_prefix: str) -> Iterator[None]:
    """Convert any exception in the block to a `ModelError` whose message starts with `message_prefix`.

    Workers need this because unpickling one of torch's exceptions would import torch in the parent process.
    """
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(f"{message_prefix}: {reason}") from None


def unwrap_worker_result(result: T | WorkerFailure) -> T:
    """Return the `result` of a task that ran torch in a worker.

    Raises:
        ModelError: `result` is a `WorkerFailure`.
    """
    if isinstance(result, WorkerFailure):
        raise ModelError("the process that runs torch crashed or timed out; is the machine out of memory?")
    return result
