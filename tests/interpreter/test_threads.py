"""Kernels on several threads, and what a run does to BLAS's own."""

import multiprocessing
import threading

import pytest
from threadpoolctl import threadpool_limits

from nnefkit.interpreter import threads
from plans import assert_as_reference, model_with
from support import floats

SDPA = (
    "tract_transformers_sdpa(x, x, x, datum_type = 'f32', acc_datum_type = 'f32', is_causal = true)"
)


@pytest.fixture(autouse=True)
def three_threads():
    if not threads.blas_libraries():
        pytest.skip("this BLAS does not tell its threads")
    with threadpool_limits(3, "blas"):
        yield


def blas_threads():
    return threads.blas_libraries()[0].get_num_threads()


@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("relu(conv(x, w) + x)", (1, 48, 31, 30), (48, 48, 3, 3)),
        ("conv(x, w)", (5, 64, 9, 9), (70, 64, 3, 3)),
        ("conv(x, w)", (1, 200, 7, 7), (201, 200, 3, 3)),
        ("conv(x, w)", (1, 200, 8, 8), (201, 200, 3, 3)),
        ("relu(conv(x, w, groups = 2) + x)", (2, 400, 6, 7), (400, 200, 3, 3)),
        ("matmul(x, w)", (100, 400), (400, 401)),
        ("matmul(x, w)", (700, 200), (200, 90)),
        ("matmul(x, w)", (1, 900), (900, 1001)),
        ("matmul(x, w)", (1, 4, 150, 150), (2, 1, 150, 150)),
        ("matmul(x, w)", (2, 300, 150), (2, 150, 150)),
        (SDPA, (1, 2, 400, 8), (1,)),
        (SDPA, (1, 13, 130, 8), (1,)),
        ("silu(x * 90.0)", (500, 701), (1,)),
    ],
)
def test_kernels_share_their_work(body, shape, weights, either_blas, monkeypatch):
    offers, offer = [], threads.pool.offer
    monkeypatch.setattr(threads.pool, "offer", lambda *args: offers.append(offer(*args)))
    inputs = {"x": floats(*shape)}
    assert_as_reference(model_with(f"y = {body};", inputs, {"w": floats(*weights, seed=1)}), inputs)
    assert offers


def test_blas_gets_its_threads_back_after_the_last_run():
    with threads.pool:
        with pytest.raises(KeyError), threads.pool:
            raise KeyError
        assert (blas_threads(), threads.count()) == (1, 3)
    assert (blas_threads(), threads.count()) == (3, 1)


def test_the_caller_does_not_wait_for_helpers_that_never_start():
    release, stuck, done = threading.Event(), threading.Barrier(4), []

    def block():
        threads.for_each(lambda _: (stuck.wait(10), release.wait(10)), range(3))

    with threads.pool:
        blocker = threading.Thread(target=block)
        blocker.start()
        stuck.wait(10)
        threads.for_each(done.append, range(5))
        assert sorted(done) == list(range(5)) and blocker.is_alive()
        release.set()
        blocker.join()


def test_an_error_in_a_helper_reaches_the_caller():
    together, caller = threading.Barrier(2), threading.current_thread()

    def part(_):
        together.wait(10)
        if threading.current_thread() is not caller:
            raise MemoryError

    with threads.pool, pytest.raises(MemoryError):
        threads.for_each(part, range(2))


def meet():
    together = threading.Barrier(2)
    with threads.pool:
        threads.for_each(lambda _: together.wait(10), range(2))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_forked_child_starts_helpers_of_its_own():
    meet()
    child = multiprocessing.get_context("fork").Process(target=meet)
    child.start()
    child.join()
    assert child.exitcode == 0
