import numpy as np
import pytest

from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused


def einsum(expr, count, acc="f32"):
    names = ", ".join(f"x{i}" for i in range(count))
    return f"y = tract_core_einsum([{names}], expr = '{expr}', acc = '{acc}');"


def operands(shapes):
    return {f"x{i}": floats(*shape, seed=i) for i, shape in enumerate(shapes)}


@pytest.mark.parametrize(
    ("expr", "shapes"),
    [
        ("mk,kn->mn", [(2, 3), (3, 4)]),
        ("bmk,bnk->nbm", [(4, 30, 20), (1, 40, 20)]),
        ("acmk,nk->bdmn", [(1, 1, 2, 3), (4, 3)]),
        ("k,kn->bn", [(3,), (3, 4)]),
        ("i,j->ij", [(3,), (4,)]),
        ("ij, jk, kl -> il", [(2, 3), (3, 4), (4, 5)]),
        ("ij->ji", [(2, 3)]),
        ("ij->i", [(2, 3)]),
        ("ii->i", [(3, 3)]),
        ("Aé,éB->AB", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(expr, shapes):
    assert_like_tract(einsum(expr, len(shapes)), **operands(shapes))


def test_a_summed_axis_of_one_item_broadcasts():
    a, b = floats(2, 1), floats(3, 4)
    assert_gives(einsum("mk,kn->mn", 2), a * b.sum(0), x0=a, x1=b)


def test_an_empty_sum_is_zero():
    assert_gives(einsum("mk,kn->mn", 2), np.zeros((2, 4), "f4"), **operands([(2, 0), (0, 4)]))


@pytest.mark.parametrize(("dtype", "acc"), [("f2", "f32"), ("f2", "f16"), ("i4", "i32")])
def test_the_result_has_the_type_acc(dtype, acc):
    a, b = (floats(2, 3, 3) * 2).astype(dtype)
    assert_like_tract(einsum("mk,kn->mn", 2, acc), x0=a, x1=b)


def test_the_older_matmul_places_its_axes():
    a, b = floats(3, 5, 2), floats(5, 3, 4)
    call = "y = tract_core_matmul(a, b, axes = [2, 0, 1, 2, 2, 1]);"
    assert_gives(call, np.einsum("kbm,bkn->bnm", a, b), a=a, b=b)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("mk,nk->mn", "the axis 'k' of 'mk,nk->mn' is both 3 and 4"),
        ("mk->m", "names 1 inputs, not 2"),
        ("m,kn->mn", r"'m' does not name the axes of \[2, 3\]"),
        ("...k,kn->...n", "must name every axis"),
        ("mk,kn->mm", "repeats an axis"),
    ],
)
def test_refusals(expr, message):
    assert_refused(einsum(expr, 2), message, **operands([(2, 3), (3, 4)]))
