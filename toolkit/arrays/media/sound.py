"""Reads a recording in the shape of an input, and writes an output as one."""

from pathlib import Path

import numpy as np
from attrs import frozen

from nnefkit.arrays.media.fitting import least_fitting
from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array, Fact, require_room
from nnefkit.nnef.files import refuse_foreign
from nnefkit.nnef.files.atomic import replacing
from nnefkit.nnef.files.folders import StrPath, read_file

SUFFIXES = (".wav", ".flac", ".ogg")
MOST_CHANNELS = 8


@frozen
class Recording:
    """A recording as an input. Silence follows its `frames`, up to the length that is `fed`."""

    array: Array
    rate: int
    subtype: str
    frames: int
    fed: int
    mixed_channels: int
    """How many channels were averaged into the one that the input has; else 0."""


def is_sound(path: StrPath) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def read_sound(path: StrPath, name: str, fact: Fact) -> Recording:
    """Samples go from -1 to 1, unless the input takes them as int16 or int32."""
    soundfile, head = import_extra("soundfile", "data", "reading sound"), read_file(path).head(64)
    time, channel = _axes(path, name, fact)
    dtype = fact.dtype.name if fact.dtype.kind == "i" else "float32"
    try:
        with open(path, "rb") as stream, soundfile.SoundFile(stream) as file:
            require_room((file.frames, file.channels), FLOAT32)
            samples, rate, subtype = file.read(always_2d=True), file.samplerate, file.subtype
    except soundfile.SoundFileError as error:
        refuse_foreign(head, path)
        reason = getattr(error, "error_string", error)
        raise Error(f"the sound cannot be read: {reason}", "input", path=path) from None
    frames, channels = samples.shape
    wanted, fed = (
        1 if channel is None else fact.shape[channel],
        least_fitting(fact.shape[time], frames),
    )
    if not frames:
        raise Error("the recording is empty", "input", path=path)
    if wanted not in (1, channels):
        message = f"the input '{name}' is {fact}, for {wanted} channels, but this has {channels}"
        raise Error(message, "input", path=path)
    if fed < frames:
        message = f"the input '{name}' is {fact}, but this has {frames:,} samples"
        raise Error(f"{message}; --shape makes an input longer", "input", path=path)
    mixed = channels if wanted == 1 < channels else 0
    samples = samples.mean(axis=1, keepdims=True) if mixed else samples
    if dtype != "float32":
        bounds = np.iinfo(dtype)
        samples = np.clip(np.rint(samples * -float(bounds.min)), bounds.min, bounds.max)
    require_room((fed, channels), FLOAT32)
    samples = np.pad(samples.astype(dtype), [(0, fed - frames), (0, 0)])
    shape = [fed if axis == time else wanted if axis == channel else 1 for axis in range(fact.rank)]
    ordered = samples.T if channel is not None and channel < time else samples
    return Recording(ordered.reshape(dims.known(shape)), rate, subtype, frames, fed, mixed)


def _axes(path: StrPath, name: str, fact: Fact) -> tuple[int, int | None]:
    """Time is the long axis, or else the last symbolic one. Other symbols, a batch, are 1."""
    fixed = {a: n for a, n in enumerate(fact.shape) if isinstance(n, int) and n != 1}
    long = [axis for axis, extent in fixed.items() if extent > MOST_CHANNELS]
    symbolic = [a for a, extent in enumerate(fact.shape) if isinstance(extent, dims.Symbolic)]
    channels = [axis for axis in fixed if axis not in long]
    is_sample = fact.dtype.kind == "f" or fact.dtype in (np.int16, np.int32)
    is_framed = long and max(symbolic, default=0) > 0  # as in [1, S, 80], unlike [N, 16000]
    if not is_sample or not (long or symbolic) or long[1:] or channels[1:] or is_framed:
        message = (
            f"the input '{name}' is {fact}, which is not one axis of samples and one of channels"
        )
        raise Error(message, "input", path=path)
    return (long or symbolic)[-1], next(iter(channels), None)


def as_samples(array: Array) -> Array | None:
    """An output as frames by channels, if it has such a shape."""
    samples = array.reshape([extent for extent in array.shape if extent != 1] or [1])
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    is_sample = array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)
    if not is_sample or samples.ndim > 2 or samples.ndim == 2 and samples.shape[1] > MOST_CHANNELS:
        return None
    return samples.reshape(len(samples), -1) if samples.size else samples.reshape(0, 1)


def write_sound(path: StrPath, samples: Array, rate: int, subtype: str | None) -> int:
    """In the `subtype` of the input, or else as floats. Returns how many samples were clipped."""
    soundfile = import_extra("soundfile", "data", "writing sound")
    kind = Path(path).suffix[1:].upper()
    usable = (each for each in (subtype, "FLOAT") if each and soundfile.check_format(kind, each))
    subtype = next(usable, soundfile.default_subtype(kind))
    if samples.dtype.kind != "f":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if not np.isfinite(samples).all():
        raise Error("the output holds NaN or infinite samples; save it as .npy", "value", path=path)
    clipped = 0 if subtype in ("FLOAT", "DOUBLE") else int((np.abs(samples) > 1).sum())
    samples = (np.clip(samples, -1, 1) if clipped else samples).astype(np.float64)
    with replacing(path) as output:
        try:
            soundfile.write(output, samples, rate, subtype, format=kind)
        except soundfile.SoundFileError as error:
            raise Error(f"the sound cannot be written: {error}", "file", path=path) from None
    return clipped
