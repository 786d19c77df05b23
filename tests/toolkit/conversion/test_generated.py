"""Generated graphs of standard operations, from either dialect to either target."""

import nnef
import pytest

from reference_tools import converted, parsed_by_khronos, run_in_target, warned
from standard_graphs import standard_graph
from support import assert_same, seeds

SEEDS = seeds(30, 300)
# Khronos's shape inference refuses valid uses of these, and its interpreter lacks them.
MISJUDGED = {"sample", "avg_roi_pool", "max_roi_pool", "roi_resample", "max_roi_align"}


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
@pytest.mark.parametrize("seed", SEEDS)
def test_tract_computes_the_same(seed, dialect):
    model, inputs = standard_graph(seed, dialect)
    result = converted(model, "tract", inputs, atol=1e-4)
    assert result.to_dialect("tract").dumps() == result.dumps()
    if not warned(model, "tract"):
        assert set(model.dumps().splitlines()) <= set(result.dumps().splitlines())


def compared_in_khronos(seed, dialect):
    """Whether Khronos's interpreter could run the conversion. Its parser must accept it anyway."""
    model, inputs = standard_graph(seed, dialect)
    result = converted(model, "khronos", inputs, atol=1e-4, run=False)
    graph = parsed_by_khronos(result)
    if MISJUDGED & {operation.name for operation in graph.operations}:
        return False
    nnef.infer_shapes(graph)
    try:
        outputs = run_in_target(result, inputs)
    except ValueError as error:
        assert "not implemented" in str(error)
        return False
    assert_same(outputs, model.run(inputs), atol=1e-4)
    return True


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
def test_khronos_accepts_it_and_computes_the_same_where_it_runs(dialect):
    compared = [seed for seed in SEEDS if compared_in_khronos(seed + 1000, dialect)]
    assert len(compared) >= len(SEEDS) // 2
