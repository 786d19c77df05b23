"""Every sliding-window operation against its definition, computed one item at a time."""

from itertools import product
from math import prod

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import nnefkit
from support import TRACT, evaluate, floats, model_of

BORDERS = ["constant", "replicate", "reflect", "reflect-even"]
borders, pool_borders = st.sampled_from(BORDERS), st.sampled_from([*BORDERS, "ignore"])


class Geometry:
    """Windows that take the extents `large` to `small`."""

    def __init__(self, large, size, stride, dilation, padding):
        self.large, self.size, self.stride, self.dilation = large, size, stride, dilation
        self.padding, self.small, self.before = padding, [], []
        for axis, (extent, step) in enumerate(zip(large, stride, strict=True)):
            span = (size[axis] - 1) * dilation[axis] + 1
            if padding:
                self.small.append((sum(padding[axis]) + extent - span) // step + 1)
                self.before.append(padding[axis][0])
            else:
                self.small.append(-(-extent // step))
                self.before.append(max((self.small[-1] - 1) * step + span - extent, 0) // 2)

    def __repr__(self):
        return f"padding = {self.padding}, stride = {self.stride}, dilation = {self.dilation}"

    def cells(self):
        return product(*map(range, self.size))

    def covered(self, position, cell):
        terms = zip(position, self.stride, cell, self.dilation, self.before, strict=True)
        return [i * s + j * d - p for i, s, j, d, p in terms]

    def reaching(self, place):
        """The cells and positions, on the axes or beyond them, that cover a place."""
        for cell in self.cells():
            terms = zip(place, self.before, cell, self.dilation, self.stride, strict=True)
            quotients = [divmod(i + p - j * d, s) for i, p, j, d, s in terms]
            if not any(rest for _, rest in quotients):
                yield cell, [position for position, _ in quotients]


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 2))

    def items(strategy):
        return draw(st.lists(strategy, min_size=rank, max_size=rank))

    sides = st.tuples(st.integers(-1, 3), st.integers(-1, 3))
    geometry = Geometry(
        items(st.integers(1, 6)),
        items(st.integers(1, 4)),
        items(st.integers(1, 3)),
        items(st.integers(1, 2)),
        items(sides) if draw(st.integers(0, 2)) else [],
    )
    assume(min(geometry.small) > 0)
    return geometry


def item_at(array, place, border):
    """The item at a place on the last axes, or None where the border is ignored."""
    index = []
    for i, n in zip(place, array.shape[array.ndim - len(place) :], strict=True):
        while not 0 <= i < n:
            if border in ("constant", "ignore"):
                return None if border == "ignore" else np.zeros(array.shape[: -len(place)])
            repeats_edge = border == "reflect-even"
            if border == "replicate" or n == 1:
                i = min(max(i, 0), n - 1)
            else:
                i = -i - repeats_edge if i < 0 else 2 * (n - 1) + repeats_edge - i
        index.append(i)
    return array[(..., *index)]


def tabulated(shape, function):
    """The function's values, with the given axes last."""
    values = np.array([function(index) for index in np.ndindex(*shape)])
    values = values.reshape(*shape, *values.shape[1:])
    return np.moveaxis(values, range(len(shape)), range(-len(shape), 0))


def window_items(x, geometry, position, border):
    return [item_at(x, geometry.covered(position, cell), border) for cell in geometry.cells()]


def over_windows(x, geometry, border, combine):
    def value(position):
        items = window_items(x, geometry, position, border)
        return combine([item for item in items if item is not None])

    return tabulated(geometry.small, value)


def pool(call, geometry, border, **inputs):
    """`call` is the text up to the attributes that all pools share."""
    return evaluate(
        f"y = {call}, size = {geometry.size}, border = '{border}', {geometry});", **inputs
    )


def assert_close(actual, expected):
    assert actual.dtype == np.float32 and actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@given(geometries(), pool_borders)
def test_sums_and_means(geometry, border):
    x = floats(*geometry.large)
    assert_close(pool("box(x", geometry, border, x=x), over_windows(x, geometry, border, sum))
    means = over_windows(x, geometry, border, lambda items: np.mean(items) if items else np.nan)
    assert_close(pool("avg_pool(x", geometry, border, x=x), means)


@given(geometries(), pool_borders)
def test_maxima_and_their_first_positions(geometry, border):
    x = np.round(floats(*geometry.large))  # with ties

    def first_largest(position):
        items = window_items(x, geometry, position, border)
        return np.argmax([-np.inf if item is None else item for item in items])

    maxima = over_windows(x, geometry, border, lambda items: max(items, default=-np.inf))
    assert_close(pool("max_pool(x", geometry, border, x=x), maxima)
    index = pool("argmax_pool(x", geometry, border, x=x)
    inside = np.isfinite(maxima)
    assert (index == tabulated(geometry.small, first_largest))[inside].all()
    assert_close(pool("sample(x, i", geometry, border, x=x, i=index), maxima)


@given(geometries(), borders)
def test_debox(geometry, border):
    x = floats(*geometry.small)

    def value(place):
        return sum(item_at(x, position, border) for _, position in geometry.reaching(place))

    call = f"debox(x, output_shape = {geometry.large}, normalize = true"
    expected = tabulated(geometry.large, value) / prod(geometry.size)
    assert_close(pool(call, geometry, border, x=x), expected)


@given(geometries())
def test_desample(geometry):
    x, cells = floats(*geometry.small), list(geometry.cells())
    index = np.random.default_rng(0).integers(len(cells), size=x.shape, dtype=np.int32)

    def value(place):
        return sum(
            x[tuple(position)]
            for cell, position in geometry.reaching(place)
            if item_at(index, position, "ignore") == cells.index(cell)
        )

    call = f"desample(x, i, output_shape = {geometry.large}"
    assert_close(pool(call, geometry, "constant", x=x, i=index), tabulated(geometry.large, value))


@given(geometries(), borders, st.sampled_from([1, 2]))
def test_conv(geometry, border, groups):
    x, b = floats(2, 4, *geometry.large), floats(1, 6, seed=2)
    w = floats(6, 4 // groups, *geometry.size, seed=1)
    grouped = w.reshape(groups, -1, *w.shape[1:])

    def value(position):
        items = window_items(x, geometry, position, border)
        return b + sum(
            np.einsum("ngi,goi->ngo", item.reshape(2, groups, -1), grouped[..., *cell]).reshape(
                2, 6
            )
            for item, cell in zip(items, geometry.cells(), strict=True)
        )

    body = f"y = conv(x, w, b, border = '{border}', {geometry}, groups = {groups});"
    assert_close(evaluate(body, x=x, w=w, b=b), tabulated(geometry.small, value))


@given(geometries(), borders, st.sampled_from([1, 2]), st.booleans())
def test_deconv_in_both_layouts(geometry, border, groups, tract):
    x, b = floats(2, 4, *geometry.small), floats(1, 6, seed=2)
    grouped = floats(groups, 4 // groups, 6 // groups, *geometry.size, seed=1)

    def value(place):
        total = np.zeros((2, groups, 6 // groups))
        for cell, position in geometry.reaching(place):
            item = item_at(x, position, border).reshape(2, groups, -1)
            total += np.einsum("ngi,gio->ngo", item, grouped[..., *cell])
        return total.reshape(2, 6) + b

    w = np.concatenate(grouped.swapaxes(1, 2) if tract else grouped)
    shape = geometry.large if tract else [2, 6, *geometry.large]
    arguments = f"border = '{border}', {geometry}, output_shape = {shape}, groups = {groups}"
    actual = evaluate(f"y = deconv(x, w, b, {arguments});", TRACT * tract, x=x, w=w, b=b)
    assert_close(actual, tabulated(geometry.large, value))


@pytest.mark.parametrize(
    "call",
    [
        "max_pool(x, size = [1, 1, 3], stride = [1, 1, 2])",
        "box(x, size = [1, 1, 3], padding = [(0, 0), (0, 0), (2, -1)], stride = [1, 1, 2])",
        "debox(x, size = [1, 1, 3], stride = [1, 1, 2])",
        "deconv(x, w, stride = [2], padding = [(1, 0)])",
        "deconv(x, w, stride = [4], dilation = [2])",
        "separable_conv(x, slice(w, axes = [1], begin = [0], end = [1]), w, stride = [2])",
        "nearest_upsample(x, factor = [3])",
        "area_downsample(x, factor = [2])",
        "multilinear_upsample(x, factor = [2])",
        "local_contrast_normalization(x, size = [1, 1, 3])",
    ],
)
def test_a_symbolic_extent_gives_what_a_known_one_does(call):
    model = model_of(f"y = {call};", {"x": (1, 2, "S"), "w": (2, 2, 3)}, header=TRACT)
    for length in (4, 10):
        inputs = {"x": floats(1, 2, length), "w": floats(2, 2, 3)}
        expected = evaluate(f"y = {call};", TRACT, **inputs)
        np.testing.assert_array_equal(model.flatten().run(inputs)["y"], expected)
        assert model.outputs["y"].bound({"S": length}).shape == expected.shape


@pytest.mark.parametrize("shape", [(0, 2, 4), (1, 2, 0)])
@pytest.mark.parametrize(
    "call",
    [
        "conv(x, w, border = 'reflect')",
        "deconv(x, w, stride = [2])",
        "avg_pool(x, size = [1, 1, 3], border = 'ignore')",
        "max_pool(x, size = [1, 1, 3], border = 'replicate')",
        "argmax_pool(x, size = [1, 1, 3], border = 'ignore')",
        "debox(x, size = [1, 1, 2], stride = [1, 1, 3])",
        "multilinear_upsample(x, factor = [2])",
    ],
)
def test_empty_axes_stay_empty(call, shape):
    inputs = {"x": floats(*shape), "w": floats(2, 2, 3)}
    result = evaluate(f"y = {call};", TRACT, **inputs)
    assert result.shape == model_of(f"y = {call};", inputs, header=TRACT).outputs["y"].shape
    assert result.size == 0


def test_a_huge_window_is_refused_before_it_is_allocated():
    with pytest.raises(nnefkit.Error, match="run_bytes"):
        evaluate("y = box(x, size = [1, 20000000000], border = 'reflect');", x=floats(3, 3))
    with pytest.raises(nnefkit.Error, match="too large"):
        evaluate(f"y = box(x, size = [{2**40}], dilation = [{2**40}]);", x=floats(3))


@pytest.mark.parametrize("border", [*BORDERS, "ignore"])
@pytest.mark.parametrize(
    "geometry",
    [
        Geometry([120], [77], [1], [1], []),
        Geometry([400], [150], [2], [1], [(170, -3)]),
        Geometry([200], [70], [1], [2], [(3, 90)]),
        Geometry([5], [40], [2], [3], []),
        Geometry([5], [3], [50], [41], [(140, 150)]),
        Geometry([4], [2], [1], [3], [(-6, 9)]),
    ],
    ids=repr,
)
def test_windows_that_overlap_widely_or_lie_mostly_on_the_border(geometry, border):
    x = np.round(floats(*geometry.large) * 8) - 20  # whole, so that sums in any order agree
    assert_close(pool("box(x", geometry, border, x=x), over_windows(x, geometry, border, sum))
    maxima = over_windows(x, geometry, border, lambda items: max(items, default=-np.inf))
    assert_close(pool("max_pool(x", geometry, border, x=x), maxima)
    if border != "ignore":
        items = np.round(floats(*geometry.small) * 8)

        def value(place):
            return sum(item_at(items, position, border) for _, position in geometry.reaching(place))

        spread = pool(f"debox(x, output_shape = {geometry.large}", geometry, border, x=items)
        assert_close(spread, tabulated(geometry.large, value))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("box(x, size = [1, 1, {n}])", [-6, -6, -6]),
        ("debox(x, size = [1, 1, {n}])", [-6, -6, -6]),
        ("max_pool(x, size = [1, 1, {n}])", [0, 0, 0]),
        ("avg_pool(x, size = [1, 1, {n}], border = 'ignore')", [-2, -2, -2]),
        ("argmax_pool(x, size = [1, 1, 3], dilation = [1, 1, {n}], border = 'ignore')", [1, 1, 1]),
        ("conv(x, x, dilation = [{n}])", [2, 4, 6]),
        ("conv(x, x, dilation = [{n}], border = 'replicate')", [12, 14, 16]),
        ("conv(x, x, stride = [{n}], padding = [({n}, {n})])", [0, 14, 0]),
    ],
)
def test_a_border_that_windows_never_read_takes_no_memory(call, expected):
    with nnefkit.limits(run_bytes=4096):
        result = evaluate(f"y = {call.format(n=10**12)};", x=np.float32([[[-1, -2, -3]]]))
    assert result.ravel().tolist() == expected


def test_the_work_of_a_pool_is_not_its_length_times_its_window():
    n = 300_000  # that product would take minutes
    result = evaluate(f"y = box(x, size = [{n}], padding = [({n - 1}, 0)]);", x=np.ones(n, "f4"))
    np.testing.assert_array_equal(result, np.arange(1, n + 1))
