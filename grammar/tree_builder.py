"""Builds the syntax tree during the parse: one method for each alias in `nnef.lark` but `only`."""

import re
from typing import Any

from nnefkit.grammar import syntax
from nnefkit.grammar.syntax import OPERATOR_LEVELS, Chain, Name, Syntax, TypeSpec, Unary

Parts = list[Any]
_LEVEL = {operator: level for level, group in enumerate(OPERATOR_LEVELS) for operator in group}
_POWER = _LEVEL["^"]


def _extent(token: Any) -> tuple[int, int]:
    return token.start_pos, token.end_pos


def _name(token: Any) -> Name:
    text = token.value
    if text[-1] in "'\"":
        text = syntax.unquote(text.removeprefix("i"))
    return Name(token.start_pos, token.end_pos, text)


def _one_or_tuple(items: list[Syntax]) -> Syntax:
    if len(items) == 1:
        return items[0]
    return syntax.Tuple(items[0].start, items[-1].end, items, parenthesized=False)


def _with_signs(signs: Parts, operand: Syntax) -> Syntax:
    for sign in reversed(signs):
        operand = Unary(_extent(sign)[0], operand.end, sign.value, operand)
    return operand


Link = tuple[str, Parts, Syntax]  # an operand, after its operator and its signs


def _group(chain: Syntax | list[Link], level: int = 0) -> Syntax:
    if isinstance(chain, Syntax):
        return chain
    _, signs, first = chain[0]
    if len(chain) == 1:
        return _with_signs(signs, first)
    if level == _POWER:
        operands = [first, *(_with_signs(own, operand) for _, own, operand in chain[1:])]
        power = Chain(first.start, operands[-1].end, operands, ["^"] * (len(chain) - 1))
        return _with_signs(signs, power)
    cuts = [i for i in range(1, len(chain)) if _LEVEL[chain[i][0]] == level]
    if not cuts:
        return _group(chain, level + 1)
    bounds = zip([0, *cuts], [*cuts, len(chain)], strict=True)
    operands = [_group(chain[start:end], level + 1) for start, end in bounds]
    return Chain(operands[0].start, operands[-1].end, operands, [chain[i][0] for i in cuts])


class TreeBuilder:
    def nothing(self, parts: Parts) -> None:
        return None

    def no_items(self, parts: Parts) -> Parts:
        return []

    def first_item(self, parts: Parts) -> Parts:
        return parts

    def first_pair(self, parts: Parts) -> Parts:
        return [parts[0], parts[2]]

    def appended(self, parts: Parts) -> Any:
        parts[0].append(parts[-1])
        return parts[0]

    def version(self, parts: Parts) -> Syntax:
        return syntax.Version(parts[0].start_pos, parts[2].end_pos, parts[1].value)

    def extension(self, parts: Parts) -> Syntax:
        _, name, text = re.split(r"\s+(\w+)", parts[0].value, maxsplit=1)
        return syntax.Extension(parts[0].start_pos, parts[1].end_pos, name, text.strip())

    def fragment(self, parts: Parts) -> Syntax:
        keyword, name, generic, _, parameters, _, _, _, results, _, ending = parts
        body = ending if isinstance(ending, syntax.Body) else None
        end = body.end if body else ending.end_pos
        return syntax.Fragment(keyword.start_pos, end, name, generic, parameters, results, body)

    def graph(self, parts: Parts) -> Syntax:
        keyword, name, _, inputs, _, _, _, outputs, _, body = parts
        return syntax.GraphDefinition(keyword.start_pos, body.end, name, inputs, outputs, body)

    def broken(self, parts: Parts) -> Syntax:
        return syntax.Broken(*_extent(parts[0]), parts[0].value.split())

    def generic(self, parts: Parts) -> str:
        return "".join(parts[0].value[1:-1].split())

    def name(self, parts: Parts) -> Syntax:
        return _name(parts[0])

    def parameter(self, parts: Parts) -> Syntax:
        default = parts[4] if len(parts) > 3 else None
        return syntax.Parameter(parts[0].start, parts[-1].end, parts[0], parts[2], default)

    def named_type(self, parts: Parts) -> Syntax:
        return TypeSpec(*_extent(parts[0]), parts[0].value, [])

    def tensor_type(self, parts: Parts) -> Syntax:
        item = self.generic(parts[1:])
        items = [TypeSpec(*_extent(parts[1]), item, [])] if item else []
        return TypeSpec(parts[0].start_pos, parts[1].end_pos, "tensor", items)

    def array_type(self, parts: Parts) -> Syntax:
        return TypeSpec(parts[0].start, parts[2].end_pos, "array", [parts[0]])

    def tuple_type(self, parts: Parts) -> Syntax:
        return TypeSpec(parts[0].start_pos, parts[2].end_pos, "tuple", parts[1])

    def body(self, parts: Parts) -> Syntax:
        return syntax.Body(parts[0].start_pos, parts[2].end_pos, parts[1])

    def assignment(self, parts: Parts) -> Syntax:
        target = _one_or_tuple(parts[0])
        return syntax.Assignment(target.start, parts[3].end_pos, target, _one_or_tuple(parts[2]))

    def array(self, parts: Parts) -> Syntax:
        items = parts[1] if len(parts) == 3 else []
        return syntax.Array(parts[0].start_pos, parts[-1].end_pos, items)

    def parentheses(self, parts: Parts) -> Syntax:
        start, items, end = parts[0].start_pos, parts[1], parts[2].end_pos
        if len(items) == 1:
            return syntax.Parenthesized(start, end, items[0])
        return syntax.Tuple(start, end, items)

    def grouped(self, parts: Parts) -> Any:
        return _group(parts[0]) if type(parts[0]) is list else parts[0]

    def conditional(self, parts: Parts) -> Syntax:
        then = _group(parts[0])
        return syntax.Conditional(then.start, parts[4].end, then, _group(parts[2]), parts[4])

    def signed(self, parts: Parts) -> list[Link]:
        return [("", parts[0], parts[1])]

    def extended(self, parts: Parts) -> list[Link]:
        chain: list[Link] = parts[0] if isinstance(parts[0], list) else [("", [], parts[0])]
        chain.append((parts[1].value, parts[2] if len(parts) == 4 else [], parts[-1]))
        return chain

    def name_or_logical(self, parts: Parts) -> Syntax:
        token = parts[0]
        if token.value in ("true", "false"):
            return syntax.Logical(*_extent(token), token.value == "true")
        return _name(token)

    def number(self, parts: Parts) -> Syntax:
        token = parts[0]
        return syntax.Number(token.start_pos, token.end_pos, token.value)

    def string(self, parts: Parts) -> Syntax:
        return syntax.String(*_extent(parts[0]), parts[0].value)

    def call(self, parts: Parts) -> Syntax:
        callee, arguments = _name(parts[0]), parts[3] if len(parts) == 5 else []
        return syntax.Call(callee.start, parts[-1].end_pos, callee, parts[1], arguments)

    def comprehension(self, parts: Parts) -> Syntax:
        opening, _, loops, condition, _, item, closing = parts
        return syntax.Comprehension(opening.start_pos, closing.end_pos, loops, condition, item)

    def loop(self, parts: Parts) -> Syntax:
        iterable = _group(parts[2])
        return syntax.Loop(parts[0].start, iterable.end, parts[0], iterable)

    def filter(self, parts: Parts) -> Syntax:
        return _group(parts[1])

    def subscript(self, parts: Parts) -> Syntax:
        return syntax.Subscript(parts[0].start, parts[3].end_pos, parts[0], parts[2])

    def slice(self, parts: Parts) -> Syntax:
        return syntax.Slice(parts[0].start, parts[5].end_pos, parts[0], parts[2], parts[4])

    def positional(self, parts: Parts) -> Syntax:
        value = parts[0]
        return syntax.Argument(value.start, value.end, None, value)

    def named(self, parts: Parts) -> Syntax:
        name, value = _name(parts[0]), parts[2]
        return syntax.Argument(name.start, value.end, name, value)

    def entry(self, parts: Parts) -> Syntax:
        return syntax.QuantEntry(parts[0].start_pos, parts[3].end_pos, _name(parts[0]), parts[2])
