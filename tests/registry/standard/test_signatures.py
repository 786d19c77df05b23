import re
from pathlib import Path

import nnef
import pytest

from nnefkit.registry.standard import REGISTRY

BEYOND_THE_SPECIFICATION = {"softabs", "recip", "square"}


def compact(declaration):
    return re.sub(r"\s", "", declaration).replace('"', "'")


@pytest.fixture(scope="module")
def khronos():
    """The declarations in the header that Khronos's package installs."""
    header = next(Path(nnef.__file__).parent.rglob("stdlib_source.h")).read_text()
    return {match[1]: compact(match[0]) for match in re.finditer(r"fragment (\w+)[^;{]*", header)}


def test_the_specifications_118_operations_are_registered(khronos):
    names = REGISTRY.operations.keys() - BEYOND_THE_SPECIFICATION
    assert names == khronos.keys() - BEYOND_THE_SPECIFICATION
    assert len(names) == 118


def test_parameters_results_and_defaults_are_khronoss(khronos):
    ours = {name: compact(str(REGISTRY.operations[name].signature)) for name in khronos}
    for name in ("eq", "ne"):  # ours also compare integers and logicals
        ours[name] = ours[name].replace("<?>(", "(").replace("?", "scalar")
    assert ours == khronos
