from collections import Counter

from support import seeds

from .handovers import hand_over


def test_generated_models_give_the_same_numbers_in_both_tools():
    chosen = seeds(60, 5000)
    counts = sum(map(hand_over, chosen), Counter())
    assert counts["tract verified"] > 0.9 * len(chosen)
    assert counts["khronos verified"] > 0.8 * len(chosen)
    assert counts["pulsed verified"] > 0.1 * len(chosen)
