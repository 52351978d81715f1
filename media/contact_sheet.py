"""Grids of captioned images."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

_GAP_PIXELS = 8
_LINE_HEIGHT = 18
_FONT_SIZE = 14
_MIN_TILE_SIDE = 96  # smaller images are upscaled by an integer factor


def render_contact_sheet(tiles: Sequence[tuple[Image.Image, str]], *, columns: int) -> Image.Image:
    """Arrange images in a grid, each above its caption.

    Args:
        tiles: At least one (image, caption). Images take the size of the first; a caption may have several lines.
        columns: The maximum number of tiles in a row.

    Returns:
        An RGB image with a white background.
    """
    font = ImageFont.load_default(_FONT_SIZE)
    scale = math.ceil(_MIN_TILE_SIDE / max(tiles[0][0].size))
    width, height = (side * scale for side in tiles[0][0].size)
    captions = [caption.splitlines() for _, caption in tiles]
    max_caption_width = max(font.getlength(line) for lines in captions for line in lines)
    cell_width = max(width, math.ceil(max_caption_width)) + _GAP_PIXELS
    cell_height = height + _LINE_HEIGHT * max(map(len, captions)) + _GAP_PIXELS
    columns = min(columns, len(tiles))
    sheet = Image.new(
        "RGB",
        (columns * cell_width + _GAP_PIXELS, math.ceil(len(tiles) / columns) * cell_height + _GAP_PIXELS),
        "white",
    )
    draw = ImageDraw.Draw(sheet)
    for index, ((image, _), lines) in enumerate(zip(tiles, captions, strict=True)):
        left, top = _GAP_PIXELS + index % columns * cell_width, _GAP_PIXELS + index // columns * cell_height
        sheet.paste(image.resize((width, height), Image.Resampling.NEAREST), (left, top))
        for line_index, line in enumerate(lines):
            draw.text((left, top + height + 2 + line_index * _LINE_HEIGHT), line, "black", font)
    return sheet
