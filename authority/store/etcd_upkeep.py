"""Keeps etcd from filling with old revisions.

Compaction, defragmentation and alarms are cluster-wide. So by default they are touched only on an etcd
that holds nothing but Clockfence's keys, since Clockfence needs no old revision except during a backup.
"""

import contextlib
import re
import ssl
from typing import Literal

import aiohttp

from authority.clock import system
from authority.clock.units import SECOND_US, Mono
from authority.log import log
from authority.store.contract import UNDER, StoreError, Usage
from authority.store.etcd_client import Compacted, EtcdClient
from authority.store.wire import kv_pb2 as kv

Compaction = Literal["auto", "always", "never"]

_DEFAULT_QUOTA_BYTES = 2 * 1024**3
_GROWTH_SHARE = 1 / 32  # Of the quota, between compactions.
_EVERY_US = 300 * SECOND_US
_PIN_LIFE_US = 30 * SECOND_US
_SLOW_S = 120.0
_OURS = re.compile(rb"(/[\w./-]+):(head:|record:|backup:)")


class Upkeep:
    def __init__(self, client: EtcdClient, prefix: bytes, compaction: Compaction) -> None:
        self._prefix = prefix
        self._client = client
        self._compaction = compaction
        self._quota_bytes = 0
        self._quota_read_at: Mono | None = None
        self._least_bytes = 0  # In use, since the last compaction.
        self._compacted_at = system.mono()
        self._pins: dict[bytes, tuple[int, Mono]] = {}  # Each one's revision, and when that was first seen.
        self._warned = False

    async def usage(self) -> Usage:
        status = await self._status()
        if self._quota_read_at is None or system.mono() - self._quota_read_at > _EVERY_US:
            self._quota_bytes = await self._read_quota() or self._quota_bytes or _DEFAULT_QUOTA_BYTES
            self._quota_read_at = system.mono()
        return Usage(status.db_size_in_use or status.db_size, self._quota_bytes)

    async def tidy(self, usage: Usage) -> None:
        self._least_bytes = min(self._least_bytes, usage.used_bytes)
        grown = usage.used_bytes - self._least_bytes > usage.quota_bytes * _GROWTH_SHARE
        # Near the quota, what pruning has deleted must be freed without waiting for growth.
        if grown or usage.used_bytes > usage.quota_bytes / 2 or system.mono() - self._compacted_at > _EVERY_US:
            self._least_bytes, self._compacted_at = usage.used_bytes, system.mono()
            if (pins := await self._survey()) is not None:
                await self._compact(min([(await self._status()).header.revision, *await self._pinned(pins)]))

    async def reclaim(self) -> None:
        """etcd's recipe for NOSPACE: compact, defragment each member in turn, and disarm."""
        if await self._survey() is None:
            return
        await self._compact((await self._status()).header.revision, physical=True)
        for index in range(len(self._client.cluster.members)):
            with contextlib.suppress(StoreError):  # A member that is down must not keep the rest from recovering.
                await self._client.call_member(index, "Maintenance/Defragment", kv.Nothing(), kv.Nothing, _SLOW_S)
        for alarm in (await self._client.call("Maintenance/Alarm", kv.AlarmRequest(), kv.AlarmResponse)).alarms:
            if alarm.alarm == kv.ALARM_TYPE_NOSPACE:
                disarm = kv.AlarmRequest(action="ACTION_DEACTIVATE", member_id=alarm.member_id, alarm=alarm.alarm)
                await self._client.call("Maintenance/Alarm", disarm, kv.Nothing)
        self._quota_read_at = None  # It may have been raised.

    async def _status(self) -> kv.StatusResponse:
        return await self._client.call("Maintenance/Status", kv.Nothing(), kv.StatusResponse)

    async def _compact(self, revision: int, physical: bool = False) -> None:
        with contextlib.suppress(Compacted):
            request = kv.CompactionRequest(revision=revision, physical=physical)
            await self._client.call("KV/Compact", request, kv.Nothing, _SLOW_S)

    async def _survey(self) -> list[bytes] | None:
        """The backup pins of the Clockfence stores here; or None if this etcd is not ours to compact."""
        if self._compaction == "never":
            return None
        pins, start, foreign = [pin_key(self._prefix)], b"\0", ""
        try:
            while found := (await self._first_from(start)).kvs:
                if not (ours := _OURS.match(found[0].key)):
                    foreign = "it holds another program's keys"
                    break
                pins.append(pin_key(ours[1]))
                start = ours[1] + b";"  # Just past every key of that store.
        except StoreError as error:
            if "permission denied" not in str(error):
                raise
            foreign = "this user cannot see all of its keys"
        if not foreign or self._compaction == "always":
            return pins
        if not self._warned:
            self._warned = True
            log.warning("etcd_not_compacted", why=foreign, remedy="start etcd with --auto-compaction-retention")
        return None

    async def _first_from(self, start: bytes) -> kv.RangeResponse:
        request = kv.RangeRequest(key=start, range_end=b"\0", limit=1, keys_only=True)
        return await self._client.call("KV/Range", request, kv.RangeResponse, _SLOW_S)

    async def _pinned(self, keys: list[bytes]) -> list[int]:
        """The revisions that backups are reading. A pin that has stopped being rewritten is a dead backup's."""
        revisions, now, before, self._pins = [], system.mono(), self._pins, {}
        for prefix in keys:
            request = kv.RangeRequest(key=prefix, range_end=prefix + UNDER)
            for pin in (await self._client.call("KV/Range", request, kv.RangeResponse)).kvs:
                revision, since = before.get(pin.key, (0, now))
                self._pins[pin.key] = pin.mod_revision, since if revision == pin.mod_revision else now
                if now - self._pins[pin.key][1] < _PIN_LIFE_US and pin.value.isdigit():
                    revisions.append(int(pin.value))
        return revisions

    async def _read_quota(self) -> int:
        """Before 3.6, only etcd's metrics tell it."""
        tls, member = self._client.cluster.tls, self._client.cluster.members[self._client.current]
        with contextlib.suppress(aiohttp.ClientError, OSError, ValueError):
            context = ssl.create_default_context(cafile=tls.ca) if tls else None
            if context and tls and tls.cert:
                context.load_cert_chain(tls.cert, tls.key)
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(2)) as session,
                session.get(f"{'https' if tls else 'http'}://{member}/metrics", ssl=context or True) as response,
            ):
                if found := re.search(r"^etcd_server_quota_backend_bytes (\S+)", await response.text(), re.MULTILINE):
                    return max(0, int(float(found[1])))
        return 0


def pin_key(prefix: bytes) -> bytes:
    return prefix + b":backup:"
