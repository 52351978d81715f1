"""Rendering of confusion matrices and detections."""

import colorsys
import zlib
from collections import Counter
from collections.abc import Iterable

from PIL import Image, ImageDraw, ImageFont

from ..utils.text import escape_unprintable
from .results import Detection

_MAX_CLASSES = 100
_MAX_LABEL_LENGTH = 28
_MARGIN = 30
_CORRECT_COLOR = (20, 90, 170)
_ERROR_COLOR = (200, 70, 10)


def draw_confusion_matrix(counts: Counter[tuple[str, str]]) -> Image.Image:
    """Render a confusion matrix, limited to the 100 classes with the most errors.

    Args:
        counts: The number of images of each (true label, predicted label); not empty.

    Returns:
        An RGB image with true classes as rows. Each cell is shaded by its fraction of the row.
    """
    totals, error_counts = Counter[str](), Counter[str]()
    for (label, predicted), count in counts.items():
        totals[label] += count
        error_counts.update(dict.fromkeys((label, predicted), count if label != predicted else 0))
    labels = sorted(label for label, _ in error_counts.most_common(_MAX_CLASSES))
    font = ImageFont.load_default(13)
    names = [_truncate_label(escape_unprintable(label)) for label in labels]
    cell_size = max(int(font.getlength(str(max(counts.values())))) + 8, 24, min(360 // len(labels), 90))
    origin = _MARGIN + int(max(map(font.getlength, names))) + 8
    side = origin + cell_size * len(labels) + _MARGIN

    def draw_row_labels(title: str) -> Image.Image:
        """Render the column of class labels, beside a vertical `title`."""
        strip = Image.new("RGB", (side - origin, _MARGIN), "white")
        ImageDraw.Draw(strip).text(((side - origin + _MARGIN) / 2, _MARGIN / 2), title, "dimgray", font, "mm")
        column = Image.new("RGB", (origin, side - origin), "white")
        column.paste(strip.transpose(Image.Transpose.ROTATE_90))
        for row, name in enumerate(names):
            ImageDraw.Draw(column).text((origin - 6, (row + 0.5) * cell_size), name, "black", font, "rm")
        return column

    image = Image.new("RGB", (side, side), "white")
    image.paste(draw_row_labels("True class"), (0, origin))
    draw = ImageDraw.Draw(image)
    title = "Predicted class" + (f" (the {len(labels)} most confused)" if len(error_counts) > len(labels) else "")
    draw.text((origin + cell_size * len(labels) / 2, _MARGIN / 2), title, "dimgray", font, "mm")
    for column, name in enumerate(names):
        label_image = Image.new("RGB", (origin - _MARGIN, cell_size), "white")
        ImageDraw.Draw(label_image).text((6, cell_size / 2), name, "black", font, "lm")
        image.paste(label_image.transpose(Image.Transpose.ROTATE_90), (origin + column * cell_size, _MARGIN))
    for row, label in enumerate(labels):
        for column, predicted in enumerate(labels):
            count, left, top = counts[label, predicted], origin + column * cell_size, origin + row * cell_size
            intensity = 0.2 + 0.8 * count / totals[label] if count else 0
            fill_color = tuple(
                round(255 + (channel - 255) * intensity)
                for channel in (_CORRECT_COLOR if row == column else _ERROR_COLOR)
            )
            draw.rectangle((left, top, left + cell_size, top + cell_size), fill_color, "gainsboro")
            if count:
                draw.text(
                    (left + cell_size / 2, top + cell_size / 2),
                    str(count),
                    "white" if intensity > 0.7 else "black",
                    font,
                    "mm",
                )
    return image


def _truncate_label(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 3]}..."


def draw_detections(image: Image.Image, detections: Iterable[Detection]) -> Image.Image:
    """Return an RGB copy of `image` with the boxes and labels of `detections`. Colors depend only on the label."""
    annotated, scale = image.convert("RGB"), max(image.size) / 400
    draw, font = ImageDraw.Draw(annotated), ImageFont.load_default(max(round(7 * scale), 11))
    for detection in sorted(detections, key=lambda detection: detection.confidence):
        label = escape_unprintable(str(detection.label))
        color = tuple(
            round(255 * channel) for channel in colorsys.hsv_to_rgb(zlib.crc32(label.encode()) / 2**32, 0.7, 1)
        )
        draw.rectangle(detection.box, outline=color, width=max(round(scale), 2))
        text = f" {label} {detection.confidence:.0%} "
        _, _, width, height = font.getbbox(text, anchor="la")
        left, top = max(min(detection.box[0], image.width - width), 0), max(detection.box[1] - height - 2, 0)
        draw.rectangle((left, top, left + width, top + height + 2), color)
        draw.text((left, top), text, "black", font)
    return annotated
