"""Reads weights by name from a `.safetensors` or an `.npz` file."""

from pathlib import Path

import numpy as np

from nnefkit.arrays.io import read_arrays
from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files import refuse_foreign
from nnefkit.nnef.files.folders import StrPath, read_file

_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl")
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}


def read_checkpoint(path: StrPath) -> dict[str, Array]:
    """bfloat16 comes as float32, which holds it exactly."""
    blob, suffix = read_file(path), Path(path).suffix.lower()
    if suffix == ".npz":
        return read_arrays(path)
    if suffix in _PICKLES:
        message = "nnefkit loads no pickles; save the state_dict with safetensors.torch.save_file"
        raise Error(message, "foreign-file", path=path)
    if suffix != ".safetensors":
        raise Error("weights come from a .safetensors or an .npz file", "foreign-file", path=path)
    safetensors = import_extra("safetensors", "data", "reading a .safetensors file")
    try:
        # Its numpy interface refuses a file that holds bfloat16.
        tensors = safetensors.deserialize(bytes(blob.read()))
    except safetensors.SafetensorError as error:
        refuse_foreign(blob.head(64), path)
        raise Error(f"the weights cannot be read: {error}", "weights", path=path) from None
    arrays = {}
    for name, tensor in sorted(tensors):
        if tensor["dtype"] not in _DTYPES:
            message = f"'{name}' holds {tensor['dtype']} items, which nnefkit does not read"
            raise Error(message, "weights", path=path)
        items = np.frombuffer(tensor.pop("data"), _DTYPES[tensor["dtype"]])
        if tensor["dtype"] == "BF16":
            items = (items.astype(np.uint32) << 16).view(np.float32)
        arrays[name] = items.reshape(tensor["shape"])
    return arrays
