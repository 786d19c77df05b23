"""A registry: an explicit list of operations under the name that an extension line gives."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import deep_recursion
from nnefkit.grammar.parser import parse_model_or_library
from nnefkit.grammar.source import Source
from nnefkit.nnef.files import decode
from nnefkit.nnef.files.folders import StrPath, read_file
from nnefkit.registry.declaration import Primitive

Entry = type[Primitive] | Primitive


class Registry:
    """A named set of operations.

    `unsupported` gives, for each operation of another tool's that is left out, the reason.
    """

    document: syntax.Document | None = None
    """For a library, which holds fragments in place of operations: its text."""

    def __init__(
        self, name: str, operations: Iterable[Entry], unsupported: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.operations = {operation.name: operation for operation in operations}
        self.unsupported = dict(unsupported or {})

    @staticmethod
    def from_file(path: StrPath) -> "Registry":
        """A file of fragments, as a registry that is named after the file."""
        return Registry.from_source(decode(read_file(path)))

    @staticmethod
    @deep_recursion
    def from_source(source: Source) -> "Registry":
        registry = Registry(PurePath(source.name).stem, ())
        registry.document = parse_model_or_library(source)
        if graph := registry.document.graph:
            message = "a library holds only fragments, but this file has a graph"
            raise Error(message, "usage", registry.document.span(graph.name))
        if not re.fullmatch(r"[\w.-]+", registry.name):
            message = "a library is named after its file, so use letters, digits, _, - and . only"
            raise Error(message, "usage", path=source.name)
        return registry
