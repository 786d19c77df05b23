"""Runs the LALR(1) table that Lark compiles from `nnef.lark`.

Importing Lark and compiling take longer than checking a small model, so the table is kept in
`nnef.table.json`. After a change to the grammar, run `python -m nnefkit.grammar.compiling`.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from nnefkit.grammar.tree_builder import TreeBuilder

TABLE = Path(__file__).with_name("nnef.table.json")
END = "$END"

Reduction = tuple[str, int, Callable[[list[Any]], Any] | None]
"""A rule's name, its length, and what builds its value; None if that is its only part's."""
Actions = list[dict[str, int | Reduction]]
"""For each state and symbol: the state to shift to, or the rule to reduce by."""


@cache
def table() -> dict[str, Any]:
    compiled: dict[str, Any] = json.loads(TABLE.read_text(encoding="utf-8"))
    return compiled


@cache
def _actions() -> Actions:
    builder = TreeBuilder()
    rules = [
        (name, length, None if method == "only" else getattr(builder, method))
        for name, length, method in table()["rules"]
    ]
    return [
        shifts | {terminal: rules[rule] for rule, ahead in reductions for terminal in ahead.split()}
        for shifts, reductions in table()["states"]
    ]


class Automaton:
    """A parse under way. `values` holds a token or a piece of the tree for each later state."""

    def __init__(self, start: str) -> None:
        self.start = start
        self.actions = _actions()
        first, self._last = table()["starts"][start]
        self.states: list[int] = [first]
        self.values: list[Any] = []

    def feed(self, terminal: str, token: object) -> bool:
        """Whether the token fits. Once `END` does, the result is the last of `values`."""
        actions: Any = self.actions
        states, values = self.states, self.values
        action = actions[states[-1]].get(terminal)
        while type(action) is tuple:
            name, length, build = action
            if length == 1:
                if build:
                    values[-1] = build(values[-1:])
                states[-1] = state = actions[states[-2]][name]
            else:
                cut = len(values) - length
                values[cut:] = [build(values[cut:])]
                states[cut + 1 :] = [state := actions[states[cut]][name]]
            action = actions[state].get(terminal)
        if action is None:
            return terminal == END and states[-1] == self._last
        states.append(action)
        values.append(token)
        return True

    def accepts(self, terminal: str) -> bool:
        """Whether the terminal could come next. The table alone also lists some that cannot."""
        stack: list[Any] = list(self.states)
        while terminal.isupper() and (action := self.actions[stack[-1]].get(terminal)) is not None:
            if isinstance(action, int):
                return True
            name, length, _ = action
            del stack[len(stack) - length :]
            stack.append(self.actions[stack[-1]][name])
        return False
