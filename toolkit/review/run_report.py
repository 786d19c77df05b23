"""The wording of a run of two models."""

from math import inf

from nnefkit.layers import is_region
from nnefkit.review.changes import Place, Run, TensorDifference
from nnefkit.review.wording import alarms, aligned, measured, omission, plural, shortened, some

MOST_OUTPUTS = 3
LONGEST_NAME = 60
COLUMNS = ("tensor", "relative", "largest", "cosine", "layer")


def run_verdict(run: Run) -> str:
    worst = max((output.error for output in run.outputs), default=0)
    if run.mismatches:
        rest = f"; relative difference {worst:.3g}" if run.outputs and worst < inf else ""
        return f"inputs or outputs differ in name or shape{rest}"
    if run.failure:
        return "outputs not compared: the models cannot be run"
    figure = f"relative difference {_above(worst, run.tolerance)}"
    if worst == inf:
        is_broken = any(output.not_finite[1] for output in run.outputs)
        figure = (
            "NaN or infinity on one side only" if is_broken else "no finite relative difference"
        )
    shared = sum(output.not_finite[0] for output in run.outputs)
    warning = f"; {plural(shared, 'value')} not finite in both models" if shared else ""
    word = "agree" if run.agree else "differ"
    return f"outputs {word}: {figure}, tolerance {run.tolerance:g}{warning}"


def run_lines(run: Run, everything: bool = False) -> list[str]:
    mismatches = [f"  {some(run.mismatches, None if everything else 2)}"] if run.mismatches else []
    if run.failure:
        return [f"cannot run on {run.inputs}: {run.failure}", *mismatches]
    outputs, hidden = run.outputs, 0 if everything else len(run.outputs) - MOST_OUTPUTS
    if hidden > 0:
        outputs = sorted(outputs, key=lambda output: -output.error)[: MOST_OUTPUTS - 1]
    found = [f"run on {run.inputs}", *mismatches]
    found += [f"  output {_name(output, everything)}: {_figures(output)}" for output in outputs]
    found += [f"  {omission(hidden + 1, 'output')}"] if hidden > 0 else []
    past = run.first_past_tolerance
    if first := past or run.first:
        what = f"the first tensor {'past the tolerance' if past else 'that differs'} is"
        found.append(f"  {what} {shortened(first.new, LONGEST_NAME)}: {_error(first)}")
        found += _located(first.layer, first.place)
    if odd := run.first_not_finite:
        counts = ", ".join(alarms(odd.nan, odd.infinite))
        found.append(
            f"  the first new NaN or infinity is in {shortened(odd.name, LONGEST_NAME)}: {counts}"
        )
        found += [] if first and first.new == odd.name else _located(odd.layer, odd.place)
    if run.unfinished:
        found.append(f"  inner tensors were not compared: {run.unfinished}")
    elif everything:
        found += [f"  {row}" for row in aligned([COLUMNS, *map(_row, run.tensors)])]
        doubt = f"  {plural(run.in_doubt, 'tensor')} left out, since the pair is in doubt"
        found += [doubt] if run.in_doubt else []
    return found


def _located(layer: str, place: Place | None) -> list[str]:
    return [
        f"    at {place}"
        if not layer or is_region((layer,))
        else f"    in layer {layer}, at {place}"
    ]


def _above(error: float, tolerance: float) -> str:
    """With all its digits if three would put it on the wrong side of the tolerance."""
    text = f"{error:.3g}"
    return text if (float(text) > tolerance) == (error > tolerance) else repr(error)


def _name(tensor: TensorDifference, everything: bool) -> str:
    name = tensor.new if tensor.old == tensor.new else f"{tensor.old} -> {tensor.new}"
    return name if everything else shortened(name, LONGEST_NAME // 2)


def _error(tensor: TensorDifference) -> str:
    if tensor.distance is None:
        return f"{tensor.old_fact} -> {tensor.new_fact}"
    return measured(tensor.distance) if tensor.error == inf else f"relative {tensor.error:.3g}"


def _figures(tensor: TensorDifference) -> str:
    parts = (
        [f"{tensor.old_fact} -> {tensor.new_fact}"] if tensor.old_fact != tensor.new_fact else []
    )
    if tensor.distance and not tensor.differs:
        parts.append("the same values")
    elif tensor.distance:
        parts.append(measured(tensor.distance))
        parts += [] if tensor.cosine is None else [f"cosine {tensor.cosine:.6f}"]
        if (share := tensor.top_agreement) is not None:
            # Rounded down, so that 100% means every row.
            parts.append(f"top item agrees in {int(1000 * share + 1e-9) / 10:g}%")
    return ", ".join(parts)


def _row(tensor: TensorDifference) -> tuple[str, ...]:
    largest = f"{tensor.distance.largest:.3g}" if tensor.distance else ""
    relative = f"{tensor.error:.3g}" if tensor.distance else "other shape"
    cosine = "" if tensor.cosine is None else f"{tensor.cosine:.6f}"
    return tensor.new, relative, largest, cosine, tensor.layer
