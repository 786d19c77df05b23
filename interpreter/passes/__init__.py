"""Rewrites that make a program faster. They change the plan, never the model that is saved."""

from nnefkit.interpreter.passes import (
    activations,
    attention,
    convolution,
    float16,
    products,
    simplify,
)
from nnefkit.interpreter.program import Program, Rule, Rules


def _joined(*sets: Rules) -> Rules:
    joined: dict[str, list[Rule]] = {}
    for rules in sets:
        for name, some in rules.items():
            joined.setdefault(name, []).extend(some)
    return joined


def optimize(program: Program) -> None:
    program.rewrite(_joined(simplify.RULES, products.RULES))
    float16.widen(program)
    program.rewrite(_joined(simplify.RULES, convolution.RULES, attention.RULES, activations.RULES))
