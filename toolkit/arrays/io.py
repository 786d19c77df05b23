"""Reads and writes the arrays of a run."""

import zipfile
from collections.abc import Collection, Mapping
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import is_litter, refuse_foreign
from nnefkit.nnef.files.atomic import replacing
from nnefkit.nnef.files.folders import StrPath, read_file
from nnefkit.nnef.files.tensor_file import Weight, encode

_NO_NAME = {"", "arr_0"}


def read_arrays(path: StrPath) -> dict[str, Array]:
    """The arrays of an `.npz` by name; that of an `.npy` or a `.dat` under the name ""."""
    blob = read_file(path)
    head = blob.head(64)
    try:
        if head.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                return {
                    member.filename.removesuffix(".npy"): _read_npy(
                        archive.open(member), member.file_size
                    )
                    for member in archive.infolist()
                    if not member.is_dir() and not any(map(is_litter, member.filename.split("/")))
                }
        if head.startswith(npy.MAGIC_PREFIX):
            return {"": _read_npy(open(path, "rb"), blob.size)}
    except Error:
        raise
    except Exception as error:  # zipfile and numpy meet damage with almost any kind
        raise Error(f"the arrays cannot be read: {error}", "input", path=path) from None
    refuse_foreign(head, path)
    if not head.startswith(b"\x4e\xef"):
        raise Error("this is not an .npy, .npz or .dat file", "input", path=path)
    return {"": Weight.open(blob).read()}


def named_arrays(path: StrPath, names: Collection[str]) -> dict[str, Array]:
    """The arrays of a file. A lone one without a name takes the name, if there is only one."""
    arrays = read_arrays(path)
    if len(arrays) != 1 or not arrays.keys() <= _NO_NAME - set(names):
        return arrays
    if len(names) != 1:
        message = f"it holds one array without a name, which could be any of {', '.join(names)}"
        raise Error(message, "input", path=path)
    return dict(zip(names, arrays.values(), strict=True))


def array_named(path: StrPath, name: str) -> Array:
    """The array of that name in a file, or the only one there."""
    held = read_arrays(path)
    if name not in held and len(held) != 1:
        raise Error(f"none of the {len(held)} arrays is named '{name}'", "input", path=path)
    return held[name] if name in held else held.popitem()[1]


def _read_npy(stream: IO[bytes], size: int) -> Array:
    """numpy allocates what a header claims, so the claim is checked first."""
    with stream:
        old = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which nnefkit never loads")
        if prod(shape) * dtype.itemsize > size:
            raise ValueError(f"a header claims {dims.show(shape)}, but only {size:,} bytes follow")
        if size > current_limits().run_bytes:
            raise past_limit("run_bytes", f"an array has {size:,} bytes")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def write_arrays(path: StrPath, arrays: Mapping[str, Array]) -> None:
    """Write an `.npz`, or a single array if the path ends in `.npy` or `.dat`."""
    suffix = Path(path).suffix.lower()
    if suffix in (".npy", ".dat") and len(arrays) != 1:
        raise Error(
            f"a {suffix} file holds one array, not {len(arrays)}; use .npz", "usage", path=path
        )
    with replacing(path) as output:
        if suffix == ".dat":
            output.write(encode(next(iter(arrays.values()))))
        elif suffix == ".npy":
            np.save(output, next(iter(arrays.values())))
        else:
            # `np.savez` would take an output named "file" for its own parameter.
            with zipfile.ZipFile(output, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(
                        zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True
                    ) as member:
                        npy.write_array(member, array, allow_pickle=False)
