"""Compiles `nnef.lark` with Lark into the table that `automaton.py` runs."""

import json
from pathlib import Path
from typing import Any

from lark import Lark
from lark.lexer import PatternStr

from nnefkit.grammar.lalr import TABLE

STARTS = ("document", "quantization")


def compiled() -> str:
    """The table's text, in an order that depends on the grammar alone."""
    text = Path(__file__).with_name("nnef.lark").read_text(encoding="utf-8")
    lark = Lark(text, parser="lalr", lexer="basic", start=list(STARTS), keep_all_tokens=True)
    table: Any = lark.parse_interactive(start=STARTS[0]).parser_state.parse_conf.parse_table
    numbers = {table.start_states[start]: number for number, start in enumerate(STARTS)}
    reached, states = list(numbers), []
    for state in reached:
        shifts, reductions = {}, dict[int, list[str]]()
        for symbol, (_, target) in sorted(table.states[state].items()):
            if not isinstance(target, int):
                reductions.setdefault(lark.rules.index(target), []).append(symbol)
                continue
            if target not in numbers:
                numbers[target] = len(reached)
                reached.append(target)
            shifts[symbol] = numbers[target]
        states.append([shifts, [[rule, " ".join(ahead)] for rule, ahead in reductions.items()]])
    terminals = sorted(lark.terminals, key=lambda t: (-t.priority, -len(t.pattern.value), t.name))
    sections: dict[str, Any] = {
        "starts": {
            s: [numbers[table.start_states[s]], numbers[table.end_states[s]]] for s in STARTS
        },
        "spellings": {t.pattern.value: t.name for t in terminals if type(t.pattern) is PatternStr},
        "patterns": {
            t.name: t.pattern.value for t in terminals if type(t.pattern) is not PatternStr
        },
        "rules": [[rule.origin.name, len(rule.expansion), rule.alias] for rule in lark.rules],
        "states": states,
    }
    lines = ",\n".join(f'"{name}": {json.dumps(part)}' for name, part in sections.items())
    return f"{{\n{lines}\n}}\n"


if __name__ == "__main__":
    TABLE.write_text(compiled(), encoding="utf-8")
