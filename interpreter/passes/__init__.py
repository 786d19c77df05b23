"""Rewrites that make a program faster. They change the plan, never the model that is saved."""

from nnefkit.interpreter.passes import activations, attention, convolution, products, simplify
from nnefkit.interpreter.program import Rule, Rules


def _joined(*sets: Rules) -> Rules:
    joined: dict[str, list[Rule]] = {}
    for rules in sets:
        for name, some in rules.items():
            joined.setdefault(name, []).extend(some)
    return joined


PASSES = (
    _joined(simplify.RULES, products.RULES),
    _joined(simplify.RULES, convolution.RULES, attention.RULES, activations.RULES),
)
