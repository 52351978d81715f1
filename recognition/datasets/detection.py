"""Detection datasets: images with boxes that are validated against them."""

from dataclasses import dataclass, field
from pathlib import Path

from ...errors import ImageError, InputError
from ...media.boxes import Box, clip_box
from ...results import Progress, ProgressCallback
from .annotations import ImageAnnotation, LabeledBox, read_image_size, scale_box
from .classification import get_natural_sort_key
from .layouts import read_annotation_directory, read_annotation_file

_SUPPORTED_FORMATS = (
    "Pascal VOC or YOLO files beside the images or in annotations/ or labels/, or a COCO, CVAT or CSV file"
)


@dataclass
class DetectionDataset:
    """Image files with validated boxes.

    Attributes:
        paths: The image files.
        objects: Each image's objects and crowds, in pixels after EXIF orientation.
        difficult_objects: Each image's objects that are neither positives nor background.
        incomplete_image_sizes: The (width, height) of each image that had an invalid box, and so may contain
            unannotated objects.
        skipped: The `path` and `reason` of each unusable file or box.
    """

    paths: list[Path] = field(default_factory=list)
    objects: list[list[LabeledBox]] = field(default_factory=list)
    difficult_objects: list[list[LabeledBox]] = field(default_factory=list)
    incomplete_image_sizes: dict[Path, tuple[int, int]] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)

    def record_skip(self, path: Path, reason: str) -> None:
        """Add `path` and `reason` to `skipped`."""
        self.skipped.append({"path": str(path), "reason": reason})

    def get_fit_arguments(self) -> tuple[list[Path], list[list[Box]], list[list[str | None]]]:
        """Return the images, boxes and labels for `Detector.fit`.

        Crowds and difficult objects get the label None. So does the whole of an incomplete image, unless all images
        are incomplete, which would leave no background.
        """
        has_complete_image = len(self.incomplete_image_sizes) < len(self.paths)
        boxes, labels = [], []
        for path, objects, difficult_objects in zip(self.paths, self.objects, self.difficult_objects, strict=True):
            ignored_boxes = [labeled_box.box for labeled_box in difficult_objects]
            if has_complete_image and path in self.incomplete_image_sizes:
                ignored_boxes.append((0, 0, *self.incomplete_image_sizes[path]))
            boxes.append([labeled_box.box for labeled_box in objects] + ignored_boxes)
            object_labels = [None if labeled_box.is_crowd else labeled_box.label for labeled_box in objects]
            labels.append(object_labels + [None] * len(ignored_boxes))
        return self.paths, boxes, labels

    def _add_image(self, path: Path, annotation: ImageAnnotation) -> None:
        """Scale and clip the boxes to the image. Raise `InputError` if the aspect ratios differ."""
        size = read_image_size(path)
        objects: list[LabeledBox] = []
        difficult_objects: list[LabeledBox] = []
        errors = annotation.errors.copy()
        for labeled_box in annotation.objects:
            try:
                box = clip_box(scale_box(labeled_box.box, annotation.image_size, size), *size)
            except ImageError as error:
                errors.append(f"{labeled_box.label}: {error}")
            else:
                is_difficult = labeled_box.is_difficult and not labeled_box.is_crowd
                (difficult_objects if is_difficult else objects).append(labeled_box._replace(box=box))
        for reason in errors:
            self.record_skip(path, reason)
            self.incomplete_image_sizes[path] = size
        self.paths.append(path)
        self.objects.append(objects)
        self.difficult_objects.append(difficult_objects)


def load_detection_dataset(source: Path, encoding: str, progress: ProgressCallback) -> DetectionDataset:
    """Load a Pascal VOC, YOLO, COCO, CVAT or CSV dataset.

    Args:
        source: The absolute path of one split's directory, or of a COCO, CVAT or CSV file.
        encoding: The text encoding of a CSV file.
        progress: Progress callback.

    Returns:
        The dataset, in natural order. Unusable images and boxes are listed in its `skipped`.

    Raises:
        InputError: The layout is ambiguous, or there is no usable box.
    """
    dataset = DetectionDataset()
    annotations = (
        read_annotation_directory(source, encoding, dataset.record_skip)
        if source.is_dir()
        else read_annotation_file(source, encoding, source.parent, dataset.record_skip)
    )
    for index, path in enumerate(sorted(annotations, key=lambda path: get_natural_sort_key(str(path)))):
        progress(Progress("Checking boxes", index, len(annotations)))
        try:
            dataset._add_image(path, annotations[path])
        except InputError as error:
            dataset.record_skip(path, str(error))
    if not any(dataset.objects):
        cause = (
            "; first error: {path}: {reason}".format(**dataset.skipped[0])
            if dataset.skipped
            else f"; give {_SUPPORTED_FORMATS}"
        )
        raise InputError(f"{source} has no usable boxes{cause}")
    return dataset
