"""Compression and denoising beside their peers.

Compression: ten photos of `camera` and `objects`, the large ones reduced to 1,024 pixels. The SVD is numpy's
of each channel, with float32 factors. JPEG gets the highest quality that is no larger than our file; a photo
for which even quality 1 is larger is left out of that column.

Denoising: ten random photos with Gaussian noise of sigma 25, rounded and clipped to 8 bits. Non-local means
is given the true sigma and runs with three settings: that of scikit-image's gallery, its default sizes, and
the best we found. It uses one core, so CPU time is given too. It does not undo the clipping, which costs it most
on white backgrounds. Memory is a whole process's peak.
"""

import io
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import denoise_nl_means

from eigenlens import compress, denoise

from .harness import BenchmarkSetup, ResultTable, list_images, time_call

SIGMA = 25
PEAK_MEMORY_SCRIPT = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(json.dumps(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def run_benchmark(setup: BenchmarkSetup) -> Iterator[ResultTable]:
    yield _measure_compression(setup)
    yield _measure_denoising(setup)
    yield _measure_large_photo(setup)


def _compute_psnr(clean, other):
    with np.errstate(divide="ignore"):
        return peak_signal_noise_ratio(clean, np.clip(other, 0, 255).round().astype(np.uint8))


def _add_noise(clean, rng):
    return (clean + SIGMA * rng.standard_normal(clean.shape, np.float32)).clip(0, 255).round().astype(np.uint8)


def _compute_jpeg_psnr(pixels, max_bytes):
    best = np.nan
    for quality in range(1, 101):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, optimize=True)
        if buffer.tell() > max_bytes:
            break
        best = buffer
    return _compute_psnr(pixels, np.asarray(Image.open(best))) if isinstance(best, io.BytesIO) else best


def _measure_compression(setup):
    results = {5: [], 20: [], 80: []}
    for path in list_images(setup.data / "camera") + list_images(setup.data / "objects")[::200]:
        photo = Image.open(path)
        photo.thumbnail((1024, 1024))
        pixels = np.asarray(photo.convert("RGB"))
        planes = np.moveaxis(pixels, 2, 0).astype(np.float32)
        (left, values, right), svd_time = time_call(partial(np.linalg.svd, planes, full_matrices=False))
        for rank, measurements in results.items():
            compressed, seconds = time_call(partial(compress, pixels, rank))
            svd_psnr = _compute_psnr(
                pixels, np.moveaxis(left[..., :rank] * values[:, None, :rank] @ right[:, :rank], 0, 2)
            )
            factors = 4 * 3 * rank * sum(photo.size)
            jpeg = _compute_jpeg_psnr(pixels, compressed.nbytes) - compressed.psnr
            measurements.append(
                (compressed.psnr, compressed.psnr - svd_psnr, compressed.nbytes, factors, seconds, svd_time, jpeg)
            )
    rows = []
    for rank, measurements in results.items():
        quality, gap, size, factors, seconds, svd_time, jpeg = np.array(measurements).T
        jpeg_gains = jpeg[~np.isnan(jpeg)]
        rows.append(
            [
                rank,
                f"{quality.mean():.2f}",
                f"{gap.mean():+.2f} ({gap.min():+.2f})",
                f"{size.mean() / 1000:.1f} / {factors.mean() / 1000:.0f}",
                f"{seconds.mean():.2f} / {svd_time.mean():.2f}",
                f"{jpeg_gains.mean():+.1f} ({len(jpeg_gains)} photos)" if len(jpeg_gains) else "cannot be so small",
            ]
        )
    header = ["Rank", "PSNR, dB", "Against the SVD (worst)", "kB, ours / SVD", "Seconds, ours / SVD"]
    return ResultTable("Compressing colour photos", [*header, "JPEG's lead at equal size, dB"], rows)


def _denoise_non_local_means(size, distance, strength, pixels):
    axis = -1 if pixels.ndim == 3 else None
    return denoise_nl_means(
        pixels, size, distance, strength * SIGMA, sigma=SIGMA, preserve_range=True, channel_axis=axis
    )


def _measure_denoising(setup):
    rng = np.random.default_rng(setup.seed)
    paths = rng.choice(list_images(setup.data / "photos"), 10, replace=False)
    methods = {"eigenlens, estimating sigma": denoise}
    for size, distance, strength in ((5, 6, 0.6), (7, 11, 0.5), (7, 6, 0.6)):
        name = f"non-local means: patch {size}, distance {distance}, h {strength} sigma"
        methods[name] = partial(_denoise_non_local_means, size, distance, strength)
    rows = []
    for mode, kind in (("L", "grey"), ("RGB", "colour")):
        clean_images = [np.asarray(Image.open(path).convert(mode)) for path in paths]
        inputs = [_add_noise(clean, rng) for clean in clean_images]
        for name, method in methods.items():
            method(inputs[0])
            start = time.process_time()
            results, seconds = time_call(lambda method=method, inputs=inputs: list(map(method, inputs)))
            cpu, quality = time.process_time() - start, np.mean(list(map(_compute_psnr, clean_images, results)))
            rows.append([kind, name, f"{quality:.2f}", f"{seconds:.2f}", f"{cpu:.2f}"])
        worst = min(_compute_psnr(clean, denoise(clean)) for clean in clean_images)
        rows.append([kind, "eigenlens on the clean photos, the most changed", f"{worst:.2f}", "", ""])
    return ResultTable(
        "Denoising ten photos, sigma 25", ["Photos", "Method", "PSNR, dB", "Seconds", "CPU seconds"], rows
    )


def _measure_large_photo(setup):
    source, output = setup.work / "noisy.tif", setup.work / "denoised.jpg"
    clean = np.asarray(Image.open(list_images(setup.data / "camera")[0]).convert("RGB").resize((6000, 4000)))
    Image.fromarray(_add_noise(clean, np.random.default_rng(setup.seed))).save(source)
    command = [sys.executable, "-m", "eigenlens", "pca", "denoise", source, "-o", output, "--force"]
    # Measure from a small intermediate process, because a child's peak memory starts at its parent's size.
    peak, seconds = time_call(
        lambda: json.loads(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *command]))
    )
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    row = [f"{seconds:.1f}", f"{megabytes:.0f}"]
    return ResultTable("`eigenlens pca denoise`, 24 megapixels in colour", ["Seconds", "Peak MB"], [row])
