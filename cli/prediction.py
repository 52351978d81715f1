"""`eigenlens recognize` and `detect`, which apply a trained model to images."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import ImageError, InputError
from . import models
from .options import PATH, box_option, device_option, expand_wildcards, force_option, json_option
from .output import print_diagnostic, print_json, print_line, print_result

if TYPE_CHECKING:
    from PIL import Image

    from ..recognition.detection.detector import Detector
    from ..recognition.results import Recognition


@click.command("recognize")
@click.argument("model", type=PATH)
@click.argument(
    "images", nargs=-1, required=True, type=PATH, callback=expand_wildcards, metavar="IMAGE_OR_DIRECTORY..."
)
@click.option("-k", type=click.IntRange(1), default=3, show_default=True, help="Number of labels and examples.")
@box_option
@models.false_accept_rate_option
@device_option
@json_option
def recognize_images(
    model: Path, images: tuple[Path, ...], k: int, box: tuple[float, ...] | None, as_json: bool, **model_options: Any
) -> None:
    """Classify each image, or reject it as unknown.

    Example: eigenlens recognize signs.model photo.jpg --box 40,10,120,90
    """
    from ..sources.local.crawler import iter_image_paths

    recognizer, has_failed = models.open_recognizer(model, **model_options), False
    if recognizer.examples_error_:
        print_diagnostic(f"The nearest examples are not shown: {recognizer.examples_error_}.")
    for argument in images:
        is_file = not argument.is_dir()
        for path in [os.path.abspath(argument)] if is_file else iter_image_paths(argument):
            try:
                result = recognizer.recognize(path, box, k=k)
            except ImageError as error:
                has_failed |= is_file
                print_diagnostic(f"{'Error:' if is_file else 'Skipped'} {error}")
                continue
            if as_json:
                print_json({"query": path} | result.to_dict())
            else:
                _print_recognition(path, result)
    if has_failed:
        raise SystemExit(1)


def _print_recognition(path: str, result: "Recognition") -> None:
    candidates = ", ".join(f"{candidate.label} {candidate.confidence:.0%}" for candidate in result.candidates)
    print_line(f"{path}: {'unknown' if result.unknown else result.label}")
    print_line(f"  {candidates} (similarity {result.similarity:.2f}, threshold {result.threshold:.2f})")
    if result.evidence:
        print_line(f"  nearest: {', '.join(str(example.source or example.label) for example in result.evidence)}")


@click.command("detect")
@click.argument("model", type=PATH)
@click.argument(
    "sources", nargs=-1, required=True, type=PATH, callback=expand_wildcards, metavar="IMAGE_DIRECTORY_OR_VIDEO..."
)
@click.option("--min-confidence", type=click.FloatRange(0, 1), metavar="P", help="[default: the model's, or 0.3]")
@click.option(
    "--min-size", type=float, metavar="PIXELS", help="The minimum object size. Larger is faster.  [default: 16]"
)
@click.option("-o", "--output", type=PATH, help="Draw the boxes: a file for one image or video, or else a directory.")
@force_option
@device_option
@json_option
def detect_objects(
    model: Path,
    sources: tuple[Path, ...],
    output: Path | None,
    force: bool,
    device: str,
    as_json: bool,
    **detector_parameters: Any,
) -> None:
    """Detect the objects in each image or video frame.

    MODEL is made by `train --detect`.

    Example: eigenlens detect signs.model drive.mp4 -o boxed.mp4
    """
    from ..sources.local.crawler import iter_image_paths

    detector = models.open_detector(model, device=device)
    detector.set_params(**{name: value for name, value in detector_parameters.items() if value is not None})
    relative_paths: dict[Path, Path] = {}  # each input's path within an output directory
    for source_path in (Path(os.path.abspath(source)) for source in sources):
        paths = list(map(Path, iter_image_paths(source_path))) if source_path.is_dir() else [source_path]
        relative_paths |= {
            path: path.relative_to(source_path if source_path.is_dir() else source_path.parent) for path in paths
        }
    is_single_output = (
        output and output.suffix and not output.is_dir() and len(sources) == 1 and not sources[0].is_dir()
    )
    output_paths = dict(_plan_output_paths(relative_paths, output, bool(is_single_output), force)) if output else {}
    explicit_paths, has_failed = {Path(os.path.abspath(source)) for source in sources}, False
    for path in relative_paths:
        try:
            (_detect_in_video if _is_video(path) else _detect_in_image)(detector, path, output_paths.get(path), as_json)
        except ImageError as error:
            has_failed |= path in explicit_paths
            print_diagnostic(f"{'Error:' if path in explicit_paths else 'Skipped'} {path}: {error}")
    if has_failed:
        raise SystemExit(1)


def _is_video(path: Path) -> bool:
    from ..media.formats import VIDEO_SUFFIXES, get_suffix

    return get_suffix(path.name) in VIDEO_SUFFIXES


def _plan_output_paths(
    relative_paths: dict[Path, Path], output: Path, is_single_output: bool, force: bool
) -> Iterator[tuple[Path, Path]]:
    """Yield (input, output) paths. Names in a directory get a `.boxes` suffix, so `--force` spares other files."""
    from ..media.outputs import check_output_path
    from ..media.samples import check_image_suffix
    from ..media.video import check_video_suffix

    used_paths: set[Path] = set()
    for path, name in relative_paths.items():
        if is_single_output:
            (check_video_suffix if _is_video(path) else check_image_suffix)(output_path := output)
        else:
            if (output_path := output / f"{name}.boxes.{'mp4' if _is_video(path) else 'jpg'}") in used_paths:
                raise InputError(f"two inputs are named {name}; pass the directory that contains both")
            output_path.parent.mkdir(parents=True, exist_ok=True)
        check_output_path(output_path, overwrite=force, inputs=[path], is_image=True)
        used_paths.add(output_path)
        yield path, output_path


def _detect_in_image(detector: "Detector", path: Path, output_path: Path | None, as_json: bool) -> None:
    from ..media.image import decode_image
    from ..media.samples import save_image

    draw_boxes = _detect_and_print(detector, decode_image(path).image, {"query": str(path)}, as_json)
    if output_path:
        save_image(draw_boxes(), output_path)


def _detect_in_video(detector: "Detector", path: Path, output_path: Path | None, as_json: bool) -> None:
    from ..media.video import open_video_writer, read_frames

    with ExitStack() as stack:
        write_frame = stack.enter_context(open_video_writer(output_path)) if output_path else None
        for frame_index, frame in enumerate(read_frames(path)):
            query_fields = {"query": str(path), "frame": frame_index, "time": round(frame.time, 3)}
            draw_boxes = _detect_and_print(detector, frame.image, query_fields, as_json)
            if write_frame:
                write_frame(frame._replace(image=draw_boxes()))


def _detect_and_print(
    detector: "Detector", image: "Image.Image", query_fields: dict[str, Any], as_json: bool
) -> "Callable[[], Image.Image]":
    """Print the detections in `image`, and return a function that draws them."""
    from ..recognition.drawing import draw_detections

    start_time = time.perf_counter()
    detections = detector.detect(image)
    elapsed_ms = round((time.perf_counter() - start_time) * 1000, 1)
    frame_description = (
        f", frame {query_fields['frame']} at {query_fields['time']:.2f} s" if "frame" in query_fields else ""
    )
    print_result(
        as_json,
        query_fields | {"detections": [detection.to_dict() for detection in detections], "milliseconds": elapsed_ms},
        f"{query_fields['query']}{frame_description}: {len(detections) or 'nothing'} found in {elapsed_ms:.0f} ms",
        *(
            f"  {detection.label} {detection.confidence:.0%} at {_format_box(detection.box)}"
            for detection in detections
        ),
    )
    return lambda: draw_detections(image, detections)


def _format_box(box: tuple[float, ...]) -> str:
    return ",".join(f"{coordinate:.0f}" for coordinate in box)
