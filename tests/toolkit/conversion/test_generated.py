"""Generated graphs of standard operations, from either dialect to either target."""

import nnef
import pytest

from nnefkit.engines import engine_named
from nnefkit.engines.verification import verify
from reference_tools import converted, parsed_by_khronos, warned
from standard_graphs import standard_graph
from support import seeds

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


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
@pytest.mark.parametrize("seed", SEEDS)
def test_khronos_accepts_it_and_computes_the_same_wherever_it_runs(seed, dialect):
    model, inputs = standard_graph(seed + 1000, dialect)
    result = converted(model, "khronos", inputs, atol=1e-4, run=False)
    graph = parsed_by_khronos(result)
    if not MISJUDGED & {operation.name for operation in graph.operations}:
        nnef.infer_shapes(graph)
    verify(model.graph, result.text, result.graph, engine_named("khronos"), [inputs], atol=1e-4)
