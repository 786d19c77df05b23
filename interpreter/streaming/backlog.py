"""The frames of one input that have come but have not been run."""

import numpy as np

from nnefkit.nnef.facts import Array
from nnefkit.registry.tract_pulse.delay import frames_of

Backlog = tuple[Array, ...]
"""Chunks, oldest first. It is never changed in place, so copies of a stream may share it."""


def extended(backlog: Backlog, chunk: Array, axis: int) -> Backlog:
    # Merging as a binary counter does keeps the chunks few, however far an input runs ahead.
    while backlog and backlog[-1].shape[axis] <= chunk.shape[axis]:
        backlog, chunk = backlog[:-1], np.concatenate((backlog[-1], chunk), axis)
    return (*backlog, chunk)


def split(backlog: Backlog, count: int, axis: int) -> tuple[list[Array], Backlog]:
    """The chunks that hold the first frames, as far as there are so many, and the rest."""
    taken = []
    for index, chunk in enumerate(backlog):
        if chunk.shape[axis] > count:
            taken.append(frames_of(chunk, axis, 0, count))
            return taken, (frames_of(chunk, axis, count), *backlog[index + 1 :])
        taken.append(chunk)
        count -= chunk.shape[axis]
    return taken, ()
