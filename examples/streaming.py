"""Feeds a small voice detector as a microphone would, and writes a pulsed model for a device."""

import tempfile
from pathlib import Path

import numpy as np

import nnefkit

TEXT = """version 1.0;
extension tract_registry tract_core;
extension tract_registry tract_extra;
extension tract_symbol S;  # the number of samples

graph detector(audio) -> (activity)
{
    audio = external<scalar>(shape = [1, 1, S]);

    # The energy of 25 ms, every 10 ms, at 16 kHz.
    energy = avg_pool(sqr(audio), size = [1, 1, 400], stride = [1, 1, 160],
                      padding = [(0, 0), (0, 0), (240, 0)]);
    level = log(energy + 1e-6);

    # How far the level lies above its recent mean, smoothed over two frames on each side.
    rise = tract_extra_exp_mean_norm(level, [[-9.0]], axis = 2, alpha = 0.99, scaling_factor = 1.0);
    smooth = avg_pool(rise, size = [1, 1, 5], border = 'ignore');
    activity = sigmoid(smooth - 2.0);
}
"""

model = nnefkit.loads(TEXT)
random = np.random.default_rng(0)
audio = 0.01 * random.standard_normal((1, 1, 16_000))
audio[..., 6_400:9_600] += np.sin(0.1 * np.arange(3_200))

live = model.stream("S", pulse=160)
print(f"delay: {live.delay['activity']} frames")
chunks = []
for block in np.split(audio, np.sort(random.integers(0, 16_000, 50)), axis=2):
    chunks.append(live.push({"audio": block})["activity"])
chunks.append(live.flush()["activity"])

activity = np.concatenate(chunks, axis=2)
np.testing.assert_allclose(activity, model.run({"audio": audio})["activity"], atol=1e-5)
(loud,) = np.nonzero(activity[0, 0] > 0.5)
print(f"sound from {10 * loud[0]} ms to {10 * loud[-1]} ms, as in a whole run")

with tempfile.TemporaryDirectory() as folder:
    model.pulsify("S", pulse=160).save(Path(folder, "detector.nnef.tgz"))
    pulsed = nnefkit.load(Path(folder, "detector.nnef.tgz"))
    print(f"pulsed: {pulsed.inputs['audio']} -> {pulsed.outputs['activity']}")
