import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from compjax.threads import blas_threads_for, one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("This BLAS has no threads to set.")
        yield


def test_only_large_work_gets_the_threads_back():
    with one_blas_thread():
        assert blas_threads() == {1}
        with blas_threads_for(100**3):
            assert blas_threads() == {1}
        with blas_threads_for(10_000**3):
            assert blas_threads() == {2}
        assert blas_threads() == {1}
    assert blas_threads() == {2}


def test_limits_may_end_in_any_order_as_those_of_threads_do():
    first, second = one_blas_thread(), one_blas_thread()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == {2}


def test_an_error_gives_the_threads_back():
    @one_blas_thread()
    def failing():
        raise KeyError(blas_threads())

    with pytest.raises(KeyError, match="1"):
        failing()
    assert blas_threads() == {2}
