"""A registry with one primitive."""

import numpy as np

import nnefkit


@nnefkit.primitive("mu_law")
class MuLaw(nnefkit.Primitive):
    """Compress amplitudes as telephones do."""

    mu: float = 255.0

    def infer(self, input: nnefkit.Fact) -> nnefkit.Fact:
        if self.mu <= 0:
            raise nnefkit.Error(f"'mu' must be positive, not {self.mu}")
        return input

    def run(self, input: np.ndarray) -> np.ndarray:
        return np.sign(input) * np.log1p(self.mu * np.abs(input)) / float(np.log1p(self.mu))


REGISTRY = nnefkit.Registry("audio_ops", [MuLaw])
