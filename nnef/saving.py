"""Writes a model's files as a folder or an archive."""

import gzip
import io
import tarfile
from pathlib import Path

from nnefkit.nnef.containers import ARCHIVE_SUFFIXES, StrPath
from nnefkit.nnef.files import Files


def save_files(files: Files, location: StrPath) -> None:
    path = Path(location)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        with gzip.open(path, "wb", 1) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            for name, blob in files.blobs.items():
                info = tarfile.TarInfo(name)
                info.size = blob.size
                archive.addfile(info, io.BytesIO(blob.read()))
        return
    for name, blob in files.blobs.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(bytes(blob.read()))
