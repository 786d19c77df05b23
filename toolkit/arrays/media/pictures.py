"""Reads a picture in the layout and the size of an input."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnefkit.arrays.media.fitting import least_fitting
from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.nnef.facts import FLOAT32, Array, Fact, require_room
from nnefkit.nnef.files import refuse_foreign
from nnefkit.nnef.files.folders import StrPath, read_file

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")


def is_picture(path: StrPath) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def read_picture(
    path: StrPath, name: str, fact: Fact, mean: Sequence[float] = (), std: Sequence[float] = ()
) -> Array:
    """RGB or grey from 0 to 1, less `mean` and over `std`; for an input of uint8, 0 to 255."""
    channels, comes_first, extents = _layout(path, name, fact)
    for option, values in (("mean", mean), ("std", std)):
        if values and fact.dtype.kind != "f":
            raise Error(f"the input '{name}' is {fact}, so it takes no {option}", "usage")
        if len(values) not in (0, 1, channels):
            message = f"'{name}' has {channels} channels, but {option} has {len(values)} numbers"
            raise Error(message, "usage")
    library = import_extra("PIL.Image", "data", "reading a picture")
    image = _decoded(library, path, "RGB" if channels == 3 else "L")
    height, width = map(least_fitting, extents, image.size[::-1])
    if extents[0] == extents[1]:
        height = width = min(height, width)
    require_room((height, width, channels), FLOAT32)
    resized = image.resize((width, height), library.Resampling.BILINEAR)
    pixels: Array = np.asarray(resized).reshape(height, width, channels)
    if fact.dtype.kind == "f":
        pixels = (pixels / 255 - np.array(mean or [0])) / np.array(std or [1])
    if comes_first:
        pixels = pixels.transpose(2, 0, 1)
    return pixels.reshape(((1,) * fact.rank + pixels.shape)[-fact.rank :]).astype(fact.dtype)


def _layout(path: StrPath, name: str, fact: Fact) -> tuple[int, bool, tuple[Any, ...]]:
    """The number of channels, whether they come before the rows, and the height and width."""
    shape = (1,) * (3 - fact.rank) + fact.shape
    is_one_picture = all(not isinstance(extent, int) or extent == 1 for extent in shape[:-3])
    is_pixel = fact.dtype.kind == "f" or fact.dtype == np.uint8 and not fact.quantization
    for channels in (3, 1) if fact.rank >= 2 and is_one_picture and is_pixel else ():
        if shape[-3] == channels:
            return channels, True, shape[-2:]
        if shape[-1] == channels:
            return channels, False, shape[-3:-1]
    message = f"the input '{name}' is {fact}, but a picture is [1, 3, H, W] or [1, H, W, 3]"
    raise Error(f"{message}, or has 1 channel, in floats or uint8", "input", path=path)


def _decoded(library: Any, path: StrPath, mode: str) -> Any:
    """Upright, as a viewer shows it."""
    upright = import_extra("PIL.ImageOps", "data", "reading a picture").exif_transpose
    head = read_file(path).head(64)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with library.open(path, formats=["PNG", "JPEG", "BMP", "WEBP"]) as file:
                image = upright(file)
                if image.mode.startswith("I"):  # 16 bits, which `convert` would clip and not scale
                    image = library.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
                return image.convert(mode)
    except (OSError, ValueError, SyntaxError, library.DecompressionBombError) as error:
        refuse_foreign(head, path)
        raise Error(f"the picture cannot be read: {error}", "input", path=path) from None
