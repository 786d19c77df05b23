"""From an edit to ResNet-50's graph until the language server's diagnostics arrive."""

from collections.abc import Iterator
from itertools import cycle

from benchmarks.measuring import Comparison, Sample, in_turns
from benchmarks.models import pretrained
from tests.toolkit.lsp.editor import Editor

BUDGET = Sample([0.2])


def measure() -> Iterator[Comparison]:
    path = pretrained("resnet50").path / "graph.nnef"
    sound = path.read_text(encoding="utf-8")
    before, _, after = sound.rpartition("relu(")
    edits = cycle([(f"{before}rleu({after}", ["unknown-operation"]), (sound, [])])
    editor = Editor()

    def edit() -> None:
        text, expected = next(edits)
        assert [fault.code for fault in editor.type(text) if fault.severity == 1] == expected

    try:
        editor.open(path, sound)
        delay = in_turns({"edit": edit}, rounds=20)["edit"]
    finally:
        editor.close()
    yield Comparison("Diagnostics after an edit to ResNet-50", delay, "The budget", BUDGET, 1)
