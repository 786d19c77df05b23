"""What changed between two models, and pictures and texts of one."""

from nnefkit.review.changes import Change
from nnefkit.review.compare import Diff, diff

__all__ = ["Change", "Diff", "diff"]
