import os

from twindex.hamming.threads import thread_count


def test_threads_follow_the_work_the_cores_and_the_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert thread_count(None, 1000) == 1
    assert thread_count(None, 10**12) == 6
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    assert thread_count(None, 10**12) == 2
    assert thread_count(4, 1000) == 4
