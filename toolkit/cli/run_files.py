"""The files that `nnefkit run` reads its inputs from, and writes its outputs to."""

from collections.abc import Collection, Mapping, Sequence

import click
from attrs import Factory, define

from nnefkit.arrays.io import array_named, named_arrays, write_arrays
from nnefkit.arrays.media import pictures, sound
from nnefkit.cli.options import named_values
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.facts import Array, Fact


@define
class RunFiles:
    """A reader and writer that gives the sound it writes the form of the sound it read."""

    mean: Sequence[float]
    std: Sequence[float]
    rate: int | None
    _recordings: list[sound.Recording] = Factory(list)

    def read(
        self,
        wanted: Mapping[str, Fact],
        bundle: str | None,
        singles: Collection[str],
        partial: bool,
    ) -> dict[str, Array]:
        """With `partial`, some inputs may be left out."""
        if wanted and not (bundle or singles or partial):
            listed = printable(", ".join(f"{name}: {fact}" for name, fact in wanted.items()))
            raise click.UsageError(f"give the inputs ({listed}) with --inputs, --input or --random")
        offered = named_arrays(bundle, wanted) if bundle else {}
        arrays = {name: array for name, array in offered.items() if name in wanted}
        if len(wanted) == 1:  # the only input needs no name
            singles = [s if "=" in s else f"{next(iter(wanted))}={s}" for s in singles]
        paths = named_values(singles, "--input", "FILE")
        if (self.mean or self.std) and not any(map(pictures.is_picture, paths.values())):
            raise click.UsageError("--mean and --std apply to pictures, and no --input is one")
        for name, path in paths.items():
            if not path:
                raise click.BadParameter(f"expected NAME=FILE, not '{name}='", param_hint="--input")
            if name not in wanted:
                raise misspelt(f"the model has no input '{name}'", "input", name, wanted)
            arrays[name] = self._single(path, name, wanted[name])
        missing = [name for name in wanted if name not in arrays]
        if bundle and missing and not (partial and offered.keys() & wanted):
            message = f"the input '{missing[0]}' is missing; the file holds {', '.join(offered)}"
            raise Error(message, "input", path=bundle)
        return arrays

    def require_rate(self, output: str | None) -> None:
        """Before the run, which may be long."""
        if output and sound.is_sound(output) and not (self.rate or self._recordings):
            raise click.UsageError("no input is a recording, so give the output's --sample-rate")

    def write(self, path: str, results: Mapping[str, Array]) -> None:
        if not sound.is_sound(path):
            write_arrays(path, results)
            return
        source = next(iter(self._recordings), None)
        samples = self._samples(path, results, source)
        if source and len(samples) == source.fed:
            samples = samples[: source.frames]
        rate = self.rate or self._recordings[0].rate
        if clipped := sound.write_sound(path, samples, rate, source.subtype if source else None):
            _note(f"{path}: {clipped:,} samples lie outside -1 to 1, and are clipped")

    def _single(self, path: str, name: str, fact: Fact) -> Array:
        if pictures.is_picture(path):
            return pictures.read_picture(path, name, fact, self.mean, self.std)
        if not sound.is_sound(path):
            return array_named(path, name)
        recording = sound.read_sound(path, name, fact)
        if self._recordings and recording.rate != (rate := self._recordings[0].rate):
            message = f"this has {recording.rate} samples a second, but another input has {rate}"
            raise Error(message, "input", path=path)
        if recording.mixed_channels:
            _note(f"{path}: its {recording.mixed_channels} channels are averaged for '{name}'")
        self._recordings.append(recording)
        return recording.array

    def _samples(
        self, path: str, results: Mapping[str, Array], source: sound.Recording | None
    ) -> Array:
        """Of several outputs, the one that is as long as the recording."""
        sounds = [s for s in map(sound.as_samples, results.values()) if s is not None]
        if len(results) > 1 and source:
            sounds = [samples for samples in sounds if len(samples) == source.fed]
        if len(sounds) != 1:
            listed = ", ".join(f"{n}: {Fact(a.dtype, a.shape)}" for n, a in results.items())
            message = f"a sound file holds one array of samples, but the outputs are {listed}"
            raise Error(f"{message}; use .npz", "usage", path=path)
        return sounds[0]


def _note(text: str) -> None:
    click.echo(printable(text), err=True)
