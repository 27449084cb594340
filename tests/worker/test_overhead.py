import pytest

from nbprofile.worker.measure import overhead

pytestmark = pytest.mark.quick


def _times(kernels, probed_ms, latency_ms):
    found = overhead.remove(kernels, probed_ms, latency_ms)
    assert all(set(kernel) == {"time_ms"} for kernel in found)
    return [kernel["time_ms"] for kernel in found]


def _recorded(time_ms, **more):
    return {"time_ms": time_ms, "events": 1, **more}


@pytest.mark.parametrize("probed_ms", [0.005, 0.01, 0.015])
def test_the_latency_corrects_a_probe_that_is_off(probed_ms):
    """Each event costs 10 µs, the tiny layers take 1 µs and the product 0.7 ms."""
    times = _times([*[_recorded(0.011)] * 300, _recorded(0.71)], probed_ms, 1.0)
    assert (times[0], times[-1]) == pytest.approx((0.001, 0.7), rel=1e-3)


def test_a_product_that_the_profiler_slowed_down_does_not_take_the_tiny_layers_time():
    times = _times([*[_recorded(0.011, least_ms=0.001)] * 300, _recorded(0.95, least_ms=0.001)], 0.01, 1.0)
    assert (times[0], times[-1]) == pytest.approx((0.001, 0.7), rel=1e-3)


def test_a_slower_process_does_not_pass_for_the_profilers_cost():
    assert sum(_times([_recorded(3.0)] * 10, 0.01, 20.0)) == pytest.approx(29.6, rel=1e-3)


def test_without_a_latency_the_probe_counts_and_other_clocks_are_left_alone():
    kernels = [_recorded(0.5), {"time_ms": 0.3}, _recorded(None), {"time_ms": 0.1, "events": 4}]
    assert _times(kernels, 0.01, None) == pytest.approx([0.49, 0.3, None, 0.06])
