import asyncio
import contextlib
import socket
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from authority.clock import ntp_packet, system
from authority.clock.bound import Bound, Reading
from authority.clock.ntp import NtpSource
from authority.clock.ntp_packet import BadReply, KissOfDeath, StrayPacket
from chaos.ntp_server import NtpServer, reply
from worker_sdk.address import Address, parse_address

NONCE = b"12345678"
SENT, RECEIVED = Reading(0, 0, 0), Reading(0, 10_000, 10_000)


def packet(now_s=1.8e9, **patches):
    data = bytearray(reply(ntp_packet.request(NONCE), now_s))
    for place, patch in patches.items():
        data[int(place[2:]) : int(place[2:]) + len(patch)] = patch
    return bytes(data)


def parse(data):
    return ntp_packet.parse(data, NONCE, SENT, RECEIVED)


@pytest.mark.parametrize("year", [2026, 2035, 2036, 2037, 2100])
def test_the_time_is_right_on_both_sides_of_the_rollover(year):
    at_us = int(datetime(year, 3, 1, tzinfo=UTC).timestamp() * 1e6)
    earliest, latest = parse(packet(at_us / 1e6)).bound
    assert at_us - 100 < earliest <= at_us
    assert at_us + 10_000 <= latest < at_us + 10_100


def test_root_delay_and_dispersion_widen_the_sample():
    earliest, _ = parse(packet(at4=b"\0\2\0\0", at8=b"\0\3\0\0")).bound
    assert earliest == pytest.approx((1.8e9 - 1 - 3) * 1e6, abs=10)


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        (packet()[:47], StrayPacket, "too short"),
        (packet(at0=b"\x23"), StrayPacket, "mode 3"),
        (packet(at24=b"87654321"), StrayPacket, "origin"),
        (packet(at1=b"\0", at12=b"RATE", at24=b"87654321"), StrayPacket, "origin"),
        (packet(at1=b"\0", at12=b"RATE"), KissOfDeath, "RATE"),
        (packet(at0=b"\xe4"), BadReply, "not synchronised"),
        (packet(at1=b"\0"), BadReply, "not synchronised"),
        (packet(at1=b"\x10"), BadReply, "not synchronised"),
        (packet(at40=bytes(8)), BadReply, "zero timestamp"),
        (packet(at40=packet(1.7e9)[40:]), BadReply, "backwards"),
        (packet(at8=b"\0\x10\0\0"), BadReply, "root distance"),
        (packet(at31=b"9"), StrayPacket, "origin"),
        (packet(at1=b"\x08", at12=bytes([127, 127, 1, 1])), BadReply, "127.127.1.1.* --ntp-allow-local"),
    ],
)
def test_a_bad_reply_is_refused_with_its_reason(data, error, words):
    with pytest.raises(error, match=words):
        parse(data)


def test_a_server_on_its_local_clock_counts_if_the_operator_allows_it():
    local = packet(at1=b"\x08", at12=bytes([127, 127, 1, 1]))
    assert ntp_packet.parse(local, NONCE, SENT, RECEIVED, allow_local=True) == parse(packet())


def test_a_reply_may_straddle_the_rollover():
    rollover_s = 2**32 - 2_208_988_800
    earliest, _ = parse(packet(rollover_s - 0.001, at40=packet(rollover_s + 0.001)[40:])).bound
    assert earliest == pytest.approx((rollover_s + 0.001) * 1e6, abs=100)


@given(st.integers(0, 47), st.binary(min_size=1, max_size=24))
def test_any_packet_gives_an_ordered_bound_or_a_reason(place, patch):
    with contextlib.suppress(StrayPacket, BadReply):
        earliest, latest = parse(packet(**{f"at{place}": patch})).bound
        assert earliest <= latest


@pytest.fixture
def server():
    with contextlib.closing(NtpServer()) as server:
        yield server


def source_for(*addresses, poll_s=0.25):
    return NtpSource([parse_address(address) for address in addresses], poll_s)


async def answer(source):
    [answer] = (await source.ask()).values()
    return answer


def is_true(sample):
    before_us, reading, after_us = time.time_ns() // 1000, system.read(), time.time_ns() // 1000
    return sample.at(reading).gap_us(Bound(before_us, after_us)) == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_a_real_exchange_holds_true_time_even_on_an_uneven_path(host):
    with contextlib.closing(NtpServer(host)) as server:
        server.return_delay_s = 0.05
        assert is_true(await answer(source_for(server.address, poll_s=1)))


async def test_junk_before_the_answer_is_dropped(server):
    server.tamper = lambda good: [b"junk", bytes(48), good]
    assert is_true(await answer(source_for(server.address, poll_s=1)))
    server.tamper = lambda good: [b"junk"]
    assert "too short" in await answer(source_for(server.address, poll_s=1))


async def test_rate_means_rest_and_deny_means_stop(server):
    server.kiss = b"RATE"
    source = source_for(server.address, poll_s=60)
    assert "RATE" in await answer(source)
    assert await source.ask() == {}

    server.kiss = b"DENY"
    source = source_for(server.address, poll_s=1)
    assert "DENY" in await answer(source)
    assert "no longer asked" in await answer(source)
    assert server.requests == 2


async def test_a_name_is_resolved_again_after_a_failure(server, monkeypatch):
    with contextlib.closing(NtpServer()) as moved:
        ports = iter([server.port, moved.port])

        async def resolve(host, port, **hints):
            return [(socket.AF_INET, socket.SOCK_DGRAM, 0, "", ("127.0.0.1", next(ports)))]

        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
        source = NtpSource([Address("time.test", 123)], 1)
        assert is_true(await answer(source))
        server.silent = True
        assert await answer(source) == "no answer"
        assert is_true(await answer(source))


async def test_two_names_for_one_server_are_one_vote(server):
    answers = await source_for(server.address, f"127.1:{server.port}", poll_s=1).ask()
    assert "same server" in answers[f"127.1:{server.port}"]
