"""The token check, the idempotency claim and the user's commands, in one Redis script."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from worker_sdk.errors import InvalidRequest
from worker_sdk.fences._ticket import Holder, Ticket
from worker_sdk.values import Duration, duration_us

# ARGV: the token, how long to keep keys, then each command as its length and its words.
_SCRIPT = """
local highest = tonumber(redis.call('GET', KEYS[1]) or '0')
if tonumber(ARGV[1]) < highest then return {highest, {}} end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
local first = KEYS[2] and redis.call('GET', KEYS[2])
if first then return {0, cmsgpack.unpack(first)} end
local replies, at = {}, 3
while at <= #ARGV do
    local last = at + tonumber(ARGV[at])
    local reply = redis.pcall(unpack(ARGV, at + 1, last))
    table.insert(replies, reply)
    if type(reply) == 'table' and reply.err then break end
    at = last + 1
end
if KEYS[2] then redis.call('SET', KEYS[2], cmsgpack.pack(replies), 'PX', ARGV[2]) end
return {0, replies}
"""


class RedisFence:
    """`redis` is a blocking redis-py client of one server, not of a cluster. Keys are remembered for `keep`."""

    def __init__(self, redis: Any, *, scope: str = "default", keep: Duration = timedelta(days=7)) -> None:
        self._script = redis.register_script(_SCRIPT)
        self._scope = scope
        self._keep_ms = max(1, duration_us(keep, "keep") // 1000)

    def run(self, holder: Holder, *commands: Sequence[str | bytes | float], part: str = "") -> list[Any]:
        """Run commands such as `("INCRBY", "balance", 5)` with nothing in between, and return their replies.

        Raises `Fenced` for a stale token. For a permit that has been here before, returns the first replies;
        so an effect that makes several calls must give each a `part` of its own.
        Redis has no rollback: if a command fails, those before it stand, and a repeat raises the same error.
        """
        if not all(isinstance(command, tuple | list) and command for command in commands):
            raise InvalidRequest('give each command as a tuple, such as ("SET", "key", "value")')
        ticket = Ticket.of(holder, self._scope, part)
        keys = [f"clockfence:token:{ticket.fence_key}"]
        keys += [f"clockfence:effect:{ticket.idempotency_key}"] if ticket.idempotency_key else []
        words = [word for command in commands for word in (len(command), *command)]
        highest, replies = self._script(keys, [ticket.token, self._keep_ms, *words])
        ticket.check(highest)
        return [_as_json(reply) for reply in replies]


def _as_json(reply: object) -> object:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, list):
        return [_as_json(item) for item in reply]
    return reply.decode(errors="backslashreplace") if isinstance(reply, bytes) else reply
