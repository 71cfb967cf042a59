from numba.core.caching import CacheImpl

from sr_agents.common.compiling import kernel


def double(number):
    return 2 * number


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # Numba skips each folder that is read-only
    assert kernel()(double)(21) == 42
