"""`eigenlens train`."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import models
from .options import PATH
from .output import print_diagnostic, print_result
from .progress import show_progress

if TYPE_CHECKING:
    from ..recognition.datasets.classification import ClassificationDataset
    from ..recognition.recognizer import Recognizer

_MAX_WEAK_CLASSES = 8


@click.command("train")
@click.argument("examples", type=PATH, required=False, metavar="DIRECTORY_OR_FILE")
@click.option("-o", "--output", type=PATH, required=True, metavar="MODEL", help="The model file to write.")
@click.option("--detect", is_flag=True, help="Train an object detector, from images with bounding boxes.")
@click.option("--add", is_flag=True, help="Add these examples to the existing model at --output.")
@click.option(
    "--strangers", type=PATH, metavar="DIRECTORY", help="Images of none of the classes, to calibrate the threshold."
)
@click.option(
    "--class", "class_names", multiple=True, metavar="WORDS", help="A zero-shot class, instead of examples. Repeatable."
)
@click.option("--no-examples", is_flag=True, help="Write no MODEL.examples, which --add and evidence need.")
@models.false_accept_rate_option
@models.add_dataset_options
def train_model(
    examples: Path | None,
    output: Path,
    detect: bool,
    add: bool,
    strangers: Path | None,
    class_names: tuple[str, ...],
    no_examples: bool,
    encoding: str,
    force: bool,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Train a recognizer or a detector from labeled images.

    A directory has one subdirectory per class. A CSV file has a column of paths and a column of labels. With --detect,
    boxes are read from Pascal VOC, YOLO, COCO or CSV files.

    Example: eigenlens train signs/ -o signs.model
    """
    from ..media.outputs import check_output_path
    from ..recognition.datasets.loading import load_negative_dataset
    from ..recognition.examples_file import get_examples_path
    from ..recognition.model_selection import summarize_held_out
    from ..recognition.recognizer import Recognizer
    from ..recognition.storage import check_examples_output

    if bool(examples) == bool(class_names):
        raise click.UsageError("give either examples or --class")
    if (detect or class_names) and (add or strangers or (detect and class_names)):
        raise click.UsageError("--detect and --class cannot be combined with each other, --add or --strangers")
    if examples is None:
        if model_options["features"] not in (None, "words"):
            raise click.UsageError("--class needs words features")
        check_output_path(output, overwrite=force)
        recognizer = Recognizer.from_words(class_names, model=model_options["model"], device=model_options["device"])
        skipped = []
        if model_options["false_accept_rate"] is not None:
            recognizer.false_accept_rate = model_options["false_accept_rate"]
    elif detect:
        return _train_detector(examples, output, encoding, force, as_json, model_options)
    else:
        dataset = models.open_classification_dataset(examples, encoding)
        negatives = load_negative_dataset(strangers) if strangers else None
        splits = [split for split in (dataset, negatives) if split]
        image_paths = (path for split in splits for path, _ in split.items)
        check_output_path(output, overwrite=force or add, inputs=[examples, *image_paths])
        if not (add or no_examples):
            check_examples_output(output, overwrite=force)
        has_fixed_features = add or model_options["features"] or model_options["model"]
        recognizer = models.open_recognizer(output if add else None, **model_options)
        fit_function = models.fit_recognizer if has_fixed_features else _train_with_fallback
        recognizer = fit_function(recognizer, dataset, negatives)
        skipped = [problem for split in splits for problem in split.skipped]
    recognizer.save(output, overwrite=force, examples=not no_examples)
    classes, held_out = recognizer.classes_.tolist(), summarize_held_out(recognizer)
    summary = {"model": os.path.abspath(output), "features": recognizer.features, "images": recognizer.n_examples_}
    summary |= {"classes": classes, "threshold": recognizer.threshold_, "skipped": skipped, "held_out": held_out}
    source = "their names" if class_names else f"{recognizer.n_examples_:,} images, with {recognizer.features} features"
    lines = [f"Wrote {output}: {len(classes):,} class{'es' * (len(classes) > 1)} from {source}."]
    examples_path = None if class_names or no_examples else get_examples_path(output)
    if examples_path:
        lines.append(f"The training images and their names are in {examples_path}; the model holds none.")
    if held_out:
        lines.extend(_format_advice(held_out, recognizer, bool(strangers)))
    print_result(as_json, summary | {"examples": examples_path and str(examples_path)}, *lines)


def _train_detector(
    examples: Path, output: Path, encoding: str, force: bool, as_json: bool, model_options: dict[str, Any]
) -> None:
    from ..media.outputs import check_output_path

    detector, dataset = models.open_detector(None, **model_options), models.open_detection_dataset(examples, encoding)
    check_output_path(output, overwrite=force, inputs=[examples, *dataset.paths])
    with show_progress() as progress:
        detector.fit(*dataset.get_fit_arguments(), progress=progress).save(output, overwrite=force)
    box_counts = Counter(box.label for boxes in dataset.objects for box in boxes if not box.is_crowd)
    summary = {"model": os.path.abspath(output), "features": detector.features, "images": len(dataset.paths)}
    summary |= {
        "classes": detector.classes_.tolist(),
        "boxes": dict(sorted(box_counts.items())),
        "skipped": dataset.skipped,
    }
    print_result(
        as_json,
        summary,
        f"Wrote {output}: a detector, from {box_counts.total():,} boxes in {len(dataset.paths):,} images.",
        *(f"{count:8,}  {label}" for label, count in box_counts.most_common()),
        "Evaluate it on other images with `eigenlens evaluate`.",
    )


def _train_with_fallback(
    recognizer: "Recognizer", dataset: "ClassificationDataset", negatives: "ClassificationDataset | None"
) -> "Recognizer":
    from ..recognition.model_selection import train_with_fallback

    def warn_of_fallback(accuracy: float, features: str) -> None:
        print_diagnostic(
            f"The held-out accuracy of visual features is only {accuracy:.0%}; trying {features} features."
        )

    return train_with_fallback(
        recognizer, lambda candidate: models.fit_recognizer(candidate, dataset, negatives), warn_of_fallback
    )


def _format_advice(report: dict[str, Any], recognizer: "Recognizer", has_negatives: bool) -> Iterator[str]:
    is_multiclass = len(recognizer.classes_) > 1
    if report["images"]:
        ranked = f"{report['accuracy']:.1%} ranked first and " if is_multiclass else ""
        accepted = f"{report['named']:.1%} accepted with the correct label"
        yield f"Of {report['images']:,} held-out images: {ranked}{accepted}."
    if report["untested"]:
        yield f"Not tested: {report['untested']:,} images whose class has no other example, or only near-duplicates."
    if weak_classes := [f"{row['label']} {row['recall']:.0%}" for row in report["weak"]]:
        omitted_count = len(weak_classes) - _MAX_WEAK_CLASSES
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        yield f"Weak classes: {', '.join(weak_classes[:_MAX_WEAK_CLASSES])}{suffix}"
    if report["poor"]:
        alternatives = {"neural": "--features words", "words": "--features neural"}
        suggestion = alternatives.get(recognizer.features, "--features neural (an 88 MB download) or words (1.5 GB)")
        yield f"This model is poor. Try {suggestion}, more examples, or `eigenlens audit` for wrong labels."
    if not has_negatives and not is_multiclass:
        yield "With one class and no --strangers, the threshold is a guess."
    elif not has_negatives and report["strangers_accepted"] > 2.5 * recognizer.false_accept_rate:
        yield (
            f"The classes are very similar: an image of a related, untrained class would be accepted about "
            f"{report['strangers_accepted']:.0%} of the time. Give --strangers, or --false-accept-rate 0.005."
        )
