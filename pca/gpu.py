"""Large PCA fits on a GPU: the same PCA code, run on tensors in a worker process."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from ..errors import InputError, ModelError
from ..utils.devices import (
    check_device,
    choose_device,
    has_neural_extra,
    require_torch,
    translate_torch_errors,
    unwrap_worker_result,
)
from ..utils.workers import WorkerPool
from .basis import Array, Basis

FitFunction = Callable[[Array], Basis]  # must be picklable: a function of `pca.fit`, or a partial of one

MIN_GPU_ELEMENTS = 1 << 28  # the CPU fits a smaller matrix in about the time that torch takes to start
_BLOCK_ELEMENTS = 1 << 24
_device_samples: list[Array] = []  # in the worker: the samples, on their device


def fit_on_device(fit: FitFunction, samples: Array, device: str = "auto") -> Basis:
    """Fit a PCA basis on the CPU or on a CUDA GPU.

    Args:
        fit: Computes a basis from samples. It must be picklable.
        samples: (n, d) array. A tensor is fitted on its current device, regardless of `device`.
        device: "cpu", "cuda" or "auto", which tries a GPU for `MIN_GPU_ELEMENTS` or more and falls back to the CPU.

    Returns:
        The basis, with the array type of `samples`.

    Raises:
        InputError: `device` is unknown, or is "mps".
        ModelError: `device` is "cuda" and the fit cannot run there.
    """
    check_device(device)
    if device == "mps":
        raise InputError("PCA needs float64, which Apple's GPUs lack; use the device cpu or auto")
    if isinstance(samples, np.ndarray) and samples.size:
        if device == "cuda":
            require_torch(device)
            return fit_in_worker(fit, samples, device)
        if device == "auto" and samples.size >= MIN_GPU_ELEMENTS and shutil.which("nvidia-smi") and has_neural_extra():
            with suppress(ModelError):
                return fit_in_worker(fit, samples, "cuda")
    return fit(samples)


def fit_in_worker(fit: FitFunction, samples: Array, device: str) -> Basis:
    """Return the basis, as numpy arrays, that `fit` computes from (n, d) `samples` on `device` in a torch worker.

    The samples are sent in blocks, so the host never holds a second copy.

    Raises:
        ModelError: torch failed, or the worker crashed.
    """
    block_length = max(_BLOCK_ELEMENTS // samples.shape[1], 1)
    with closing(WorkerPool(1, idle_seconds=None)) as pool:
        for start in range(0, len(samples), block_length):
            unwrap_worker_result(
                pool.run_task(_upload_block, samples[start : start + block_length], start, len(samples), device)
            )
        return unwrap_worker_result(pool.run_task(_fit_uploaded_samples, fit))


@translate_torch_errors("torch failed")
def _upload_block(block: Array, start: int, sample_count: int, device: str) -> None:
    import torch

    tensor = torch.tensor(block)
    if start == 0:
        _device_samples.append(
            torch.empty((sample_count, tensor.shape[1]), dtype=tensor.dtype, device=choose_device(device))
        )
    _device_samples[0][start : start + len(tensor)] = tensor


@translate_torch_errors("torch failed")
def _fit_uploaded_samples(fit: FitFunction) -> Basis:
    basis = fit(_device_samples.pop())
    return replace(basis, **{name: getattr(basis, name).cpu().numpy() for name in ("mean", "axes", "variances")})
