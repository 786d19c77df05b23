"""Joins two models into one graph, as text, so that both keep their names and comments."""

from collections.abc import Iterable, Mapping

from nnefkit.authoring.chain import apart
from nnefkit.authoring.chain.connections import Connection, connections, symbol_values
from nnefkit.authoring.chain.joining import joined
from nnefkit.authoring.symbols import replace_symbols
from nnefkit.conversion import to_dialect
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dumper.standalone import standalone
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.catalogue import Catalogue


def chain(
    first: TextModel, second: TextModel, connect: Mapping[str, str | Iterable[str]] | None
) -> TextModel:
    """The inputs and outputs that are not connected stay, the first model's before the other's."""
    is_mixed = first.library.dialect is not second.library.dialect
    library = Catalogue(
        TRACT if is_mixed else first.library.dialect,
        [r for m in (first, second) for r in getattr(m.library, "own", ()) if not r.document],
    )
    graphs = [_graph(first), _graph(second)]
    links = connections(graphs[0], graphs[1], connect)
    first, second = (_prepared(m, g, library) for m, g in zip((first, second), graphs, strict=True))
    if is_mixed:
        graphs = [_graph(first), _graph(second)]
        links = [link.between(graphs[0], graphs[1]) for link in links]
    ours, theirs = (_symbols(m, g) for m, g in zip((first, second), graphs, strict=True))
    second = apart.labels(first, second)
    names = Names([*ours, *theirs, *apart.words(first), *apart.words(second)])
    renamed = {name: dims.symbol(names.fresh(name)) for name in sorted(ours & theirs)}
    of_first, of_second = symbol_values(links, renamed, theirs, converts_integers=is_mixed)
    first, second, links = apart.tensors(first, second, links, names, ours | theirs)
    first, second = replace_symbols(first, of_first), replace_symbols(second, of_second)
    model = joined(*apart.fragments(first, second), links)
    _require_symbols_told(_graph(model), links, {**renamed, **of_second})
    return model


def _graph(model: TextModel) -> Graph:
    return elaborate(model).valid_graph()


def _prepared(model: TextModel, graph: Graph, library: Catalogue) -> TextModel:
    same = model.library.dialect is library.dialect
    model = standalone(model) if same else to_dialect(model, graph, library.dialect)
    return TextModel(model.document, model.files, library)


def _symbols(model: TextModel, graph: Graph) -> set[str]:
    return graph.input_symbols() | model.index.symbols


def _require_symbols_told(graph: Graph, links: list[Connection], values: dims.Symbols) -> None:
    """An extent that only a run tells can give no symbol its value."""
    told = graph.input_symbols()
    for link in links:
        shape = link.input.fact.bound(values).shape
        if (
            dims.UNKNOWN in link.output.fact.shape
            and dims.symbols_in(shape) & graph.symbols() - told
        ):
            reason = "the second model needs an extent that only a run of the first tells"
            raise Error(f"{link}: {reason}", "shape", notes=link.notes)
