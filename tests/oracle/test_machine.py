import os

from oracle import machine


def test_cores_are_counted_on_a_system_with_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert 1 <= machine.cores() <= os.cpu_count()
