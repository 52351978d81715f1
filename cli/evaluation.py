"""`evaluate` and `audit`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from ..errors import InputError
from . import models
from .options import PATH
from .output import print_json, print_line
from .progress import show_progress

_MAX_LISTED_ERRORS = 20


@click.command("evaluate")
@click.argument("source", type=PATH, metavar="MODEL_OR_EXAMPLES")
@click.argument("test", type=PATH, required=False)
@click.option(
    "--folds", "fold_count", type=click.IntRange(2, 1000), help="Number of cross-validation folds.  [default: 5]"
)
@click.option("--matrix", "matrix_path", type=PATH, metavar="FILE.png", help="Draw the confusion matrix.")
@models.false_accept_rate_option
@models.add_dataset_options
def evaluate_model(
    source: Path,
    test: Path | None,
    fold_count: int | None,
    matrix_path: Path | None,
    encoding: str,
    force: bool,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Measure accuracy on TEST, or else by cross-validation.

    The first argument is a model, or examples to train on. Examples and TEST are directories or files, as for train.
    Test classes that were not trained count as unknown. For a detector, average precision is reported.

    Example: eigenlens evaluate signs.model test/ --matrix confusions.png
    """
    from ..media.outputs import check_output_path
    from ..media.samples import save_image
    from ..recognition import evaluation
    from ..recognition.datasets.classification import DecodedDataset
    from ..recognition.drawing import draw_confusion_matrix
    from ..recognition.model_file import DETECTOR, is_model_file, read_model_format

    if test and fold_count:
        raise click.UsageError("--folds is for cross-validation, and cannot be combined with TEST")
    if matrix_path and matrix_path.suffix.lower() != ".png":
        raise click.UsageError("--matrix must end in .png")
    if (is_model := is_model_file(source)) and read_model_format(source) == DETECTOR:
        if matrix_path or not test:
            raise click.UsageError("a detector requires an annotated TEST set, and does not support --matrix")
        return _evaluate_detector(source, test, encoding, as_json, model_options)
    train_set = None if is_model else models.open_classification_dataset(source, encoding)
    test_set = models.open_classification_dataset(test, encoding) if test else None
    datasets = [dataset for dataset in (train_set, test_set) if dataset]
    if matrix_path:
        check_output_path(
            matrix_path, overwrite=force, inputs=[source, *(path for dataset in datasets for path, _ in dataset.items)]
        )
    recognizer = models.open_recognizer(source if is_model else None, **model_options)
    if test_set:
        if train_set:
            recognizer = models.fit_recognizer(recognizer, train_set)
        result = evaluation.evaluate_recognizer(
            recognizer, models.decode_dataset(recognizer, test_set, is_test_set=True)
        )
    else:
        if train_set:
            recognizer.check_additions(train_set.labels)
        decoded = (
            models.decode_dataset(recognizer, train_set)
            if train_set
            else DecodedDataset.from_examples(*recognizer.get_examples())
        )
        with show_progress() as progress:
            result = evaluation.cross_validate(recognizer, decoded, fold_count or 5, progress)
    if as_json:
        print_json(result.to_dict() | {"skipped": [problem for dataset in datasets for problem in dataset.skipped]})
    else:
        _print_evaluation(result.to_dict())
    if matrix_path:
        if not result.known_predictions:
            raise InputError("cannot draw --matrix: no test image belongs to a trained class")
        save_image(draw_confusion_matrix(result.confusion_counts), matrix_path)


@click.command("audit")
@click.argument("train", type=PATH)
@click.argument("test", type=PATH, required=False)
@click.option("-o", "--sheet", "sheet_path", type=PATH, metavar="IMAGE", help="Draw the findings on a contact sheet.")
@models.add_dataset_options
def audit_examples(
    train: Path,
    test: Path | None,
    sheet_path: Path | None,
    encoding: str,
    force: bool,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Find leaks, duplicates, wrong labels and outliers in a dataset.

    A leak is a TEST image that is also in TRAIN. Both are directories or CSV files, as for train, and are not changed.

    Example: eigenlens audit signs/train signs/test --sheet findings.png
    """
    from ..media.outputs import check_output_path
    from ..media.samples import check_image_suffix, save_image
    from ..recognition.audit import audit_dataset, draw_findings

    datasets = [models.open_classification_dataset(source, encoding) for source in (train, test) if source]
    if sheet_path:
        check_image_suffix(sheet_path)
        check_output_path(
            sheet_path,
            overwrite=force,
            inputs=[path for dataset in datasets for path, _ in dataset.items],
            is_image=True,
        )
    recognizer = models.open_recognizer(None, **model_options)
    recognizer.check_additions([label for dataset in datasets for label in dataset.labels])
    train_set, *test_sets = (models.decode_dataset(recognizer, dataset) for dataset in datasets)
    with show_progress() as progress:
        findings = audit_dataset(train_set, test_sets[0] if test_sets else None, recognizer.features, progress)
    for finding in findings:
        if as_json:
            print_json(finding.to_dict())
        else:
            descriptions = {"label": f"resembles {finding.other}", "outlier": "is unlike the rest of its class"}
            description = descriptions.get(finding.problem, f"duplicates {finding.other}")
            print_line(f"{finding.problem:9} {finding.score:5.2f}  {finding.path} {description}")
    counts = Counter[str](finding.problem for finding in findings)
    if not as_json:
        titles = {"leak": "Leaks", "duplicate": "Duplicates", "label": "Doubtful labels", "outlier": "Outliers"}
        print_line(" ".join(f"{title}: {counts[kind]:,}." for kind, title in titles.items() if test or kind != "leak"))
    if sheet_path:
        save_image(draw_findings(findings), sheet_path)


def _evaluate_detector(model: Path, test: Path, encoding: str, as_json: bool, model_options: dict[str, Any]) -> None:
    from ..recognition.detection import evaluation

    detector, dataset = models.open_detector(model, **model_options), models.open_detection_dataset(test, encoding)
    with show_progress() as progress:
        report = evaluation.evaluate_detector(detector, dataset, progress)
    if as_json:
        return print_json(report | {"skipped": dataset.skipped})
    if report["classes"]:
        print_line(f"Mean AP: {report['mean_ap']:.1%} at an IoU of 0.5, {report['mean_ap_50_95']:.1%} from 0.5 to 0.95")
    print_line(
        f"Recall and precision are at a confidence of {detector.min_confidence:g}, in {report['images']:,} images."
    )
    print_line()
    print_line("   Boxes      AP  Recall  Precision  Class")
    for row in report["classes"]:
        precision = _format_percentage(row["precision"])
        print_line(f"{row['boxes']:8,}  {row['ap']:6.1%}  {row['recall']:6.1%}  {precision:>9}  {row['label']}")
    _print_errors(
        [
            f"{row['path']}: "
            + "; ".join(f"{kind} {', '.join(row[kind])}" for kind in ("missed", "false") if row[kind])
            for row in report["wrong"]
        ]
    )


def _print_evaluation(report: dict[str, Any]) -> None:
    if report["images"]:
        method = f", in {report['folds']} folds" if report["folds"] else ""
        print_line(f"Accuracy: {report['accuracy']:.1%} of {report['images']:,} images{method}")
        print_line(f"Open set: {report['named']:.1%} accepted with the correct label, {report['unknown']:.1%} rejected")
    if report["strangers"]:
        print_line(f"Unknown classes: {report['strangers_accepted']:.1%} of {report['strangers']:,} images accepted")
    if report["untested"]:
        print_line(f"Not tested: {report['untested']:,} images whose class has no example in another fold")
    if report["leaks"]:
        print_line(f"Optimistic: {report['leaks']:,} images have a near-duplicate in another fold")
    elif report["leaks"] is None:
        print_line("Not checked for copies of training images: `eigenlens audit TRAIN TEST` does that")
    if report["classes"]:
        print_line()
        print_line("  Images  Recall  Precision  Class")
    for row in report["classes"]:
        print_line(
            f"{row['images']:8,}  {row['recall']:6.1%}  {_format_percentage(row['precision']):>9}  {row['label']}"
        )
    if report["confusions"]:
        print_line()
        print_line("Most frequent confusions")
    for row in report["confusions"]:
        print_line(f"{row['count']:8,}  {row['label']} classified as {row['predicted']}")
    _print_errors(
        [f"{row['path'] or 'An array'}: {row['label']} classified as {row['predicted']}" for row in report["wrong"]]
    )


def _print_errors(lines: list[str]) -> None:
    if lines:
        print_line()
        is_truncated = len(lines) > _MAX_LISTED_ERRORS
        suffix = f" (the first {_MAX_LISTED_ERRORS} of {len(lines):,}; --json lists all)" if is_truncated else ""
        print_line(f"Errors{suffix}")
    for line in lines[:_MAX_LISTED_ERRORS]:
        print_line(f"  {line}")


def _format_percentage(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
