"""The registry `tract_pulse`: what a model needs to take a few frames at each run."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_pulse.delay import Delay
from nnefkit.registry.tract_pulse.padding import Mask, PulsePad
from nnefkit.registry.tract_pulse.sums import PulsedCumsum

REGISTRY = Registry("tract_pulse", [Delay, Mask, PulsePad, PulsedCumsum])
