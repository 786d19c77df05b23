"""A registry: an explicit list of operations under the name that an extension line gives."""

from collections.abc import Iterable, Mapping

from nnefkit.registry.declaration import Primitive

Entry = type[Primitive] | Primitive


class Registry:
    """A named set of operations.

    `unsupported` gives, for each operation of another tool's that is left out, the reason.
    """

    def __init__(
        self, name: str, operations: Iterable[Entry], unsupported: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.operations = {operation.name: operation for operation in operations}
        self.unsupported = dict(unsupported or {})
