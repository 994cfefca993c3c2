"""Takes the bound from this host's chronyd. The only command that it sends asks for the tracking report."""

import asyncio
import contextlib
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from authority.clock import chrony_packet
from authority.clock.bound import Reading, Sample
from authority.clock.chrony_packet import Tracking
from authority.clock.datagrams import NoAnswer, exchange
from authority.clock.ntp_packet import BadReply
from authority.clock.sources import local_pause_s
from authority.clock.trust import Round
from authority.clock.units import MILLISECOND_US, SECOND_US, Mono, Utc
from worker_sdk.address import Address

REPORT_AGE_US = 5 * SECOND_US
"""How long a report counts. That outlasts a lost packet, and soon shows a chrony that has gone wrong."""

_TIMEOUT_S = 1.0


class ChronySource:
    kind = "chrony"

    def __init__(self, where: Address | Path, grace_us: int) -> None:
        """`grace_us` is how late chrony's next update may be, before its report is stale."""
        self.names = [self.kind]
        self._where = where
        self._grace_us = grace_us
        self._rounds = 0
        self._updated_at: Utc | None = None
        self._reported_at = Mono(0)
        self._believed: Sample | None = None  # The last sample that was taken as chrony gave it.

    async def ask(self) -> Round:
        self._rounds += 1
        return {self.kind: await self._sample()}

    def pause_s(self, settling: bool) -> float:
        return local_pause_s(self._rounds)

    async def _sample(self) -> Sample | str:
        try:
            tracking, sample = await self._read_report()
            sample = self._without_unseen_step(tracking, sample)
            tracking.check_age(sample.bound, self._grace_us)
        except BadReply as error:
            return str(error)
        except NoAnswer as error:
            return f"chronyd is stopped, or ignores requests, at {self._where}: {error}"
        except PermissionError:
            return f"this user may not use {self._where}. Leave out --chrony, to use chronyd's command port"
        except (ConnectionRefusedError, FileNotFoundError):
            return f"chronyd is stopped, or does not listen at {self._where}"
        except OSError as error:
            return f"chronyd cannot be reached at {self._where}: {error.strerror or str(error) or 'timed out'}"
        return sample

    def _without_unseen_step(self, tracking: Tracking, sample: Sample) -> Sample:
        """If another program steps the clock, chrony's correction is wrong by that much until it measures again.

        Until then, the last sample from before the step is carried forward, and shows how far off the host is.
        """
        now = sample.taken
        is_new_update = tracking.updated_at != self._updated_at
        has_measured = is_new_update and tracking.is_recent(sample.bound, now.mono - self._reported_at)
        self._updated_at = tracking.updated_at
        self._reported_at = now.mono
        if self._believed is not None and _was_stepped(self._believed.taken, now) and not has_measured:
            expected = self._believed.at(now)
            if expected.gap_us(sample.bound):  # A step of chrony's own changes its correction too, and leaves no gap.
                return Sample(expected, now)
        self._believed = sample
        return sample

    async def _read_report(self) -> tuple[Tracking, Sample]:
        nonce = secrets.token_bytes(4)

        def parse(packet: bytes, sent: Reading, received: Reading) -> tuple[Tracking, Sample]:
            tracking = chrony_packet.parse(packet, nonce)
            return tracking, tracking.sample(sent, received)

        async with _connect(self._where) as connected:
            return await exchange(connected, chrony_packet.request(nonce), parse, _TIMEOUT_S)


def _was_stepped(before: Reading, after: Reading) -> bool:
    """A slew moves the wall clock and the monotonic one together. A step moves only the wall clock."""
    return abs((after.wall - before.wall) - (after.mono - before.mono)) > 2 * MILLISECOND_US


@contextlib.asynccontextmanager
async def _connect(where: Address | Path) -> AsyncIterator[socket.socket]:
    if isinstance(where, Path):
        with _connect_to_path(where) as unix:
            yield unix
        return
    async with asyncio.timeout(_TIMEOUT_S):
        found = await asyncio.get_running_loop().getaddrinfo(*where, type=socket.SOCK_DGRAM)
    family, *_, peer = found[0]
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        udp.connect(peer)
        yield udp


@contextlib.contextmanager
def _connect_to_path(path: Path) -> Iterator[socket.socket]:
    """chronyd replies to the sender's path. Its own folder is the one place that a confined chronyd can reach."""
    own_path = path.with_name(f"cf.{secrets.token_hex(4)}.sock")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix:
        unix.connect(str(path))
        unix.bind(str(own_path))
        try:
            # chronyd usually runs as another user, who owns the folder and could put a link in the socket's place.
            with contextlib.suppress(NotImplementedError):
                os.chmod(own_path, 0o666, follow_symlinks=False)
            yield unix
        finally:
            own_path.unlink(missing_ok=True)
