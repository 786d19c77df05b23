"""Where the frames of a whole sequence lie among those that a pulsed graph computes."""

from collections.abc import Iterable, Sequence
from math import gcd, lcm

from attrs import evolve, field, frozen

from nnefkit.interpreter.streaming.reach import Reach
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor

# A length at which every clipped bound has long settled.
_LONG = 2**24
_LONGEST_PERIOD = 2**16


class Refusal(Exception):
    """The exception by which a rule says why its node cannot stream."""


class Deferred(Refusal):
    """A placeholder for a tensor that has no pulses, but that attention may need only a band of.

    Any rule that does not know it refuses it.
    """

    def __init__(self, reason: str, node: Node) -> None:
        super().__init__(reason)
        self.node = node


class Final(Refusal):
    """A tensor of the pulsed graph that is right once all of `sequences` have passed."""

    def __init__(self, name: str, tensor: Tensor, sequences: "Sequence[Flow]") -> None:
        super().__init__(f"it needs '{name}', which is known only after its last step")
        self.tensor, self.sequences = tensor, sequences


class Indivisible(Exception):
    """The exception by which a rule asks for a pulse `factor` times as long."""

    def __init__(self, factor: int) -> None:
        self.factor = factor
        self.node: Node | None = None


@frozen
class Flow:
    """A tensor of the pulsed graph that holds `frames` frames of a sequence for each pulse.

    Joined over all runs, the sequence's `length` frames come after `delay` others. Those others,
    like all that follow the sequence, may hold anything.
    """

    tensor: Tensor
    axis: int
    frames: int
    delay: int
    length: Dim
    reach: Reach = field(factory=Reach, eq=False, repr=False)

    def holding(self, tensor: Tensor) -> "Flow":
        return evolve(self, tensor=tensor)

    def cropped(self, count: int) -> "Flow":
        """Without the sequence's first frames."""
        shorter = evolve(self, delay=self.delay + count, length=self.length - count)
        return shorter.reading(count, count)

    def reading(self, first: int, last: int, step: int = 1, repeats: int = 1) -> "Flow":
        """With a note of which frames of the operand each frame reads; see `Reach`."""
        return evolve(self, reach=Reach((self.reach,), first, last, step, repeats))

    def reading_all(self, operands: Iterable["Flow"], has_memory: bool = False) -> "Flow":
        """With a note that each frame reads the same one of all these, and with memory the past."""
        return evolve(self, reach=Reach.of_all((flow.reach for flow in operands), has_memory))


def steps_in(frames: int, stride: int) -> int:
    """How many strides a pulse's frames make. They must leave no remainder."""
    if frames % stride:
        raise Indivisible(stride // gcd(frames, stride))
    return frames // stride


@frozen
class Timeline:
    """A pulse advances `symbol` by `pulse`, and a run takes `pulses` of them.

    Where an input is longer than a multiple of the symbol, as `S + 2` is, the frames that have
    been run may be ahead of the symbol's final value, by at most `lead`.
    """

    symbol: str
    pulse: int
    pulses: Dim = 1
    lead: int = 0

    @property
    def is_fixed(self) -> bool:
        """Whether the pulse was given, so that no rule may ask for a longer one."""
        return isinstance(self.pulses, int)

    def is_in(self, dimensions: Sequence[Dim]) -> bool:
        return self.symbol in dims.symbols_in(dimensions)

    def axes_of(self, fact: Fact) -> list[int]:
        return [axis for axis, extent in enumerate(fact.shape) if self.is_in([extent])]

    def axis_of(self, fact: Fact) -> int:
        """The one time axis of an operation's result."""
        axes = self.axes_of(fact)
        if not axes:
            raise Refusal(f"its result, {fact}, has no time axis, so it needs the whole sequence")
        if len(axes) > 1:
            raise Refusal(f"its result, {fact}, has time on several axes, so it keeps growing")
        return axes[0]

    def at(self, dim: Dim, value: int) -> int:
        result = dims.substitute(dim, {self.symbol: value})
        if not isinstance(result, int):
            others = ", ".join(sorted(dims.symbols_in([result])))
            raise Refusal(f"a count of frames depends on {others}; bind that first")
        return result

    def frames_in(self, length: Dim) -> int:
        """By how much a pulse lengthens a sequence, in the long run."""
        period = _period(length)
        start = self._long(period)
        growth = self.at(length, start + self.pulse * period) - self.at(length, start)
        if growth <= 0:
            raise Refusal(f"the length of its result, {length}, does not grow with the stream")
        return steps_in(growth, period)

    def values(self, dim: Dim) -> set[int]:
        """What an amount such as a padding comes to, in short streams and in long ones."""
        if isinstance(dim, int):
            return {dim}
        period = _period(dim)
        if period > _LONGEST_PERIOD:
            raise Refusal(f"the amount {dim} varies too much with the length of the stream")
        return {self.at(dim, start + i) for start in (1, _LONG) for i in range(period)}

    def fixed(self, dim: Dim, what: str) -> int:
        """An amount that is needed before the stream's length is known."""
        value, *others = self.values(dim)
        if others:
            raise Refusal(f"{what} depends on the length of the stream, which only its end tells")
        return value

    def overshoot(self, flow: Flow) -> int:
        """By how many frames a flow may pass its sequence's end before that end is known."""
        first, period = self._long(1) // self.pulse, _period(flow.length)
        counts = range(first, first + min(period // gcd(period, self.pulse), _LONGEST_PERIOD))
        ahead = (n * flow.frames - self.at(flow.length, n * self.pulse - self.lead) for n in counts)
        return max(max(ahead) - flow.delay, 0)

    def reaching(self, length: Dim, least: int) -> int:
        """The smallest value of the symbol that makes a sequence at least so long."""
        low, high = 0, 1
        while self.at(length, high) < least:
            low, high = high, 2 * high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.at(length, middle) < least else (low, middle)
        return high

    def _long(self, period: int) -> int:
        return (_LONG // (self.pulse * period) + 1) * self.pulse * period


def _period(dim: Dim) -> int:
    """After how many steps of its symbols a dimension's roundings repeat."""
    period = 1
    for monomial in dim.terms if isinstance(dim, dims.Symbolic) else ():
        for atom in monomial:
            inner = lcm(*map(_period, atom.parts))
            divisor = atom.parts[1] if atom.kind == "/" else 1
            period = lcm(period, inner * (divisor if isinstance(divisor, int) else 1))
    return period
