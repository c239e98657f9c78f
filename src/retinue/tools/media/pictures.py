"""Opening and saving pictures within limits."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from retinue import ToolError
from retinue.tools.support.toolkit import check_suffix, explained
from retinue.tools.support.workspace import Workspace

MAX_PIXELS = 80_000_000
# A key of a picture's `info`, which Pillow carries through edits.
_FRAMES = "frames in the file"
# Pillow knows more, but hands PostScript to a program that runs it.
_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".gif": "GIF",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}


@contextmanager
def opened(workspace: Workspace, path: str) -> Iterator[Any]:
    """A picture whose pixels are not yet read."""
    from PIL import Image, UnidentifiedImageError

    with explained(ValueError, SyntaxError, Image.DecompressionBombError, about=path):
        try:
            picture = Image.open(workspace.file(path), formats=sorted(set(_FORMATS.values())))
        except UnidentifiedImageError:
            raise ToolError(f"{path} is not a PNG, JPEG, WebP, GIF, BMP or TIFF image.") from None
        with picture:
            check_size(*picture.size)
            yield picture


def check_size(width: int, height: int) -> None:
    """Refuse a picture that would take too much memory."""
    if width * height > MAX_PIXELS:
        raise ToolError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels.")


def load_picture(workspace: Workspace, path: str, frame: int = 1) -> Any:
    """A picture in RGB or RGBA, turned upright as a viewer would show it."""
    from PIL import ImageOps

    with opened(workspace, path) as picture:
        if frame > getattr(picture, "n_frames", 1):
            raise ToolError(f"{path} has no page {frame}.")
        picture.seek(frame - 1)
        check_size(*picture.size)
        upright = ImageOps.exif_transpose(picture)
        if upright.mode.startswith("I;16"):
            upright = upright.point(lambda value: value / 256)
        upright.info[_FRAMES] = getattr(picture, "n_frames", 1)
        return upright.convert("RGBA" if upright.has_transparency_data else "RGB")


def on_white(picture: Any) -> Any:
    """Without transparency, which would otherwise turn black."""
    from PIL import Image

    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def encoded(picture: Any, form: str, quality: int = 90) -> bytes:
    """A picture's file, without metadata such as where it was taken."""
    picture.info = {key: value for key, value in picture.info.items() if key == "icc_profile"}
    output = io.BytesIO()
    (on_white(picture) if form in ("JPEG", "BMP") else picture).save(
        output, form, **({"quality": quality} if form in ("JPEG", "WEBP") else {})
    )
    return output.getvalue()


def save_picture(workspace: Workspace, picture: Any, path: str, quality: int = 90) -> str:
    """Write a new file, in the format that its name ends in."""
    frames = picture.info.get(_FRAMES, 1)
    note = f" Only the first of its {frames:,} pages or frames is in it." if frames > 1 else ""
    with explained(ValueError, about=path):
        data = encoded(picture, _FORMATS[check_suffix(path, *_FORMATS)], quality)
    workspace.save(path, data)
    return f"Wrote {path} ({picture.width} x {picture.height}, {len(data):,} bytes).{note}"
