"""Builds a model from Python, one checked call at a time."""

from nnefkit.building.builder import GraphBuilder
from nnefkit.building.handles import Handle

__all__ = ["GraphBuilder", "Handle"]
