from threadpoolctl import threadpool_info, threadpool_limits

from twindex.numerics.blas import one_blas_thread


def most_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"])


def test_overlapping_holders_restore_the_limit_in_any_order():
    with threadpool_limits(2):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert most_threads() == 1
        second.__exit__(None, None, None)
        assert most_threads() == 2
