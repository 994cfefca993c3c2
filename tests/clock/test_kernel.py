"""The kernel's error bound. A test may not write it, so the C library stands in for each daemon."""

import ctypes
from types import SimpleNamespace

import pytest

from authority.clock import system
from authority.clock.bound import Bound
from authority.clock.sources import KernelSource
from authority.clock.trust import Budget, Trust

NO_ESTIMATE_US = 16_000_000


@pytest.fixture
def kernel(monkeypatch):
    state = SimpleNamespace(status=0, maxerror=0, esterror=0)

    def ntp_gettime(pointer):
        pointer._obj.maxerror = state.maxerror
        pointer._obj.esterror = state.esterror
        return state.status

    monkeypatch.setattr(system.sys, "platform", "linux")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(ntp_gettime=ntp_gettime))
    return state


async def answer(source):
    return (await source.ask())["kernel"]


def test_the_real_kernel_can_be_asked():
    assert (system.kernel_error_us() or 0) >= 0


async def test_a_measured_error_is_the_bound(kernel):
    kernel.maxerror, kernel.esterror = 2500, 40
    sample = await answer(KernelSource())
    assert sample.bound == Bound(sample.taken.wall - 2500, sample.taken.wall + 2500)


async def test_an_unsynchronised_kernel_gives_no_bound(kernel):
    kernel.status = 5
    assert "unsynchronised" in await answer(KernelSource())


@pytest.mark.parametrize(
    ("maxerror", "esterror"), [(0, 0), (16_000, 0), (500, NO_ESTIMATE_US)], ids=["zero", "timesyncd", "linuxptp"]
)
async def test_an_error_that_began_at_zero_is_no_bound(kernel, maxerror, esterror):
    kernel.maxerror, kernel.esterror = maxerror, esterror
    assert "an error of zero" in await answer(KernelSource())


async def test_a_zero_is_remembered_beside_an_earlier_daemons_estimate(kernel):
    source = KernelSource()
    kernel.esterror = 40
    for kernel.maxerror in (0, 500, 1000):
        assert "an error of zero" in await answer(source)
    kernel.maxerror = 1234
    assert not isinstance(await answer(source), str)


async def test_an_error_that_outgrew_the_budget_points_to_chrony(kernel):
    kernel.maxerror, kernel.esterror = 512_345, 40
    trust = Trust("kernel", ["kernel"], Budget(500_000, 10**8))
    assert "Use --clock chrony" in trust.judge_once(await KernelSource().ask(), system.read()).reason


async def test_a_c_library_without_the_call_gets_a_message(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace())
    assert "musl" in await answer(KernelSource())
