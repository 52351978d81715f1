"""Training the classifier network on the recorded features, with torch."""

import numpy as np
import torch

from eigenlens.search.verification.classifier import compute_logits

from .recording import TrainingCase

CELL_HIDDEN_SIZE, PAIR_HIDDEN_SIZE = 32, 48  # hidden units for each cell, and for the pair
BATCH_SIZE = 128
ALLOWED_VERDICTS = {"copy": (1, 0, 0), "view": (0, 1, 0), "similar": (0, 0, 1), "not copy": (0, 1, 1)}


def train_classifier(cases: list[TrainingCase], seed: int, epochs: int) -> dict[str, np.ndarray]:
    """Return float16 weights and feature scaling, trained on `cases` for `epochs` from `seed`.

    The optimizer is AdamW, with weight decay, feature noise and slight label smoothing as regularizers.
    """
    torch.manual_seed(seed)
    level_cases = [case for case in cases for _ in case.levels]
    cells, pairs = (
        torch.from_numpy(np.stack([level[index] for case in cases for level in case.levels])) for index in (0, 1)
    )
    allowed = torch.tensor([ALLOWED_VERDICTS[case.verdict] for case in level_cases], dtype=torch.float32)
    is_graphic = torch.tensor(
        [float("nan") if case.is_graphic is None else float(case.is_graphic) for case in level_cases]
    )
    scales = {}
    for name, features in {"cells": cells[::16].flatten(0, 1).float(), "pair": pairs}.items():
        scales |= {f"{name}_mean": features.mean(0).half().float(), f"{name}_scale": features.std(0).half().float()}
    for chunk in cells.split(1024):
        chunk[:] = (chunk - scales["cells_mean"]) / scales["cells_scale"]
    pairs = (pairs - scales["pair_mean"]) / scales["pair_scale"]

    weights = _initialize_weights(cells.shape[-1], pairs.shape[-1])
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, epochs * (len(pairs) // BATCH_SIZE), pct_start=0.1)
    for _ in range(epochs):
        for batch in torch.randperm(len(pairs)).split(BATCH_SIZE)[: len(pairs) // BATCH_SIZE]:
            noisy_cells = cells[batch].float().add_(0.1 * torch.randn(BATCH_SIZE, 1, cells.shape[-1]))
            noisy_pairs = pairs[batch] + 0.2 * torch.randn(BATCH_SIZE, pairs.shape[-1])
            loss = _compute_loss(
                compute_logits(weights, noisy_cells, noisy_pairs, _reduce_max), allowed[batch], is_graphic[batch]
            )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            schedule.step()
    return {name: value.detach().numpy().astype(np.float16) for name, value in (weights | scales).items()}


def _initialize_weights(cell_features: int, pair_features: int) -> dict[str, torch.Tensor]:
    shapes = {
        "cell": (cell_features, CELL_HIDDEN_SIZE),
        "pair_to_cell": (pair_features, CELL_HIDDEN_SIZE),
        "deep": (CELL_HIDDEN_SIZE, CELL_HIDDEN_SIZE),
    }
    shapes |= dict.fromkeys(("worst", "spread", "peak"), (CELL_HIDDEN_SIZE, PAIR_HIDDEN_SIZE))
    shapes |= {"pair": (pair_features, PAIR_HIDDEN_SIZE), "out": (PAIR_HIDDEN_SIZE, 4)}
    weights = {name: torch.randn(shape) * 0.7 / shape[0] ** 0.5 for name, shape in shapes.items()}
    biases = {
        "cell_bias": CELL_HIDDEN_SIZE,
        "deep_bias": CELL_HIDDEN_SIZE,
        "pooled_bias": PAIR_HIDDEN_SIZE,
        "out_bias": 4,
    }
    weights |= {name: torch.zeros(size) for name, size in biases.items()}
    return {name: value.requires_grad_() for name, value in weights.items()}


def _compute_loss(outputs: torch.Tensor, allowed: torch.Tensor, is_graphic: torch.Tensor) -> torch.Tensor:
    """Return the cross-entropy over the allowed verdicts, plus that of `is_graphic` where it is known."""
    verdicts = -((outputs[:, :3].softmax(1) * 0.994 + 0.002) * allowed).sum(1).log().mean()
    is_labeled = ~is_graphic.isnan()
    return verdicts + 0.3 * torch.nn.functional.binary_cross_entropy_with_logits(
        outputs[is_labeled, 3], is_graphic[is_labeled]
    )


def _reduce_max(values: torch.Tensor, axis: int) -> torch.Tensor:
    return values.max(axis).values
