"""Tensor files that are made when they are first read, so that an import copies no weight twice."""

from nnefkit.nnef.blobs import Blob, Bytes
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files.tensor_file import HEADER_SIZE, Weight, encode, header_of


class ArrayBlob(Blob):
    """The tensor file of an array. Once it is encoded, the array is let go."""

    def __init__(self, name: str, array: Array) -> None:
        self._header, self._array = header_of(array), array
        self.name, self.size, self._content = name, HEADER_SIZE + array.nbytes, None

    def read(self, start: int = 0, count: int | None = None) -> Bytes:
        if count is not None and start + count <= HEADER_SIZE:
            return self._header[start : start + count]
        array = self._array
        if self._content is None:
            self._content = encode(array)
            self._array = Weight.open(self).read()
        return super().read(start, count)


def weight_of(array: Array, label: str) -> Weight:
    """Logicals are packed into bits, and are few."""
    is_packed = array.dtype.kind == "b"
    return Weight.of(array, label) if is_packed else Weight.open(ArrayBlob(label, array))
