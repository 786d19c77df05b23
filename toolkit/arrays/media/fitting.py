"""Chooses a size for a recording or a picture that an input's extent can have."""

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim


def least_fitting(extent: Dim, size: int) -> int:
    """The smallest value of an extent such as `480 * S` that holds `size` items, if it has one."""
    if isinstance(extent, int):
        return extent
    solution = dims.solve_for(extent, size - 1)
    if solution is None or not isinstance(solution[1], int):
        return size
    (fitting,) = dims.known([dims.substitute(extent, {solution[0]: max(solution[1] + 1, 0)})])
    return fitting
