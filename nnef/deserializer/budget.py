"""Counts the work of evaluating a graph against the limits."""

from nnefkit.grammar.limits import current_limits, past_limit

# A whole model may make this many times the items that one statement may.
_ITEMS_PER_MODEL = 4


class Budget:
    """What the text spells out is always affordable: the limits bound what it generates."""

    def __init__(self, text: str) -> None:
        self._limits = current_limits()
        self._calls_left = self._limits.expansion + len(text)
        self._items_allowed = self._limits.array_items + len(text)
        self._nodes_left = self._limits.nodes
        self._model_items_left = self._items_allowed * _ITEMS_PER_MODEL
        self.start_statement()

    def start_statement(self) -> None:
        self._items_left = self._items_allowed

    def spend_call(self, callee: str) -> None:
        self.foresee_calls(callee, 1)
        self._calls_left -= 1
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise past_limit("nodes", f"at '{callee}', the graph has too many operations")

    def foresee_calls(self, callee: str, count: int) -> None:
        if count > self._calls_left:
            raise past_limit("expansion", f"expanding '{callee}' takes too many calls")

    def spend_items(self, count: int) -> None:
        self._items_left -= count
        self._model_items_left -= count
        if self._items_left < 0 or self._model_items_left < 0:
            raise past_limit("array_items", "this makes too many array items at compile time")

    def check_depth(self, callee: str, depth: int) -> None:
        if depth > self._limits.recursion:
            raise past_limit("recursion", f"calls of '{callee}' are nested too deeply")
