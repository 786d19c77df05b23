"""Pulsed models, and streams that take frames as they come."""

from nnefkit.streaming.pulsed_model import pulsify
from nnefkit.streaming.stream import Stream

__all__ = ["Stream", "pulsify"]
