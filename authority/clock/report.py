"""What is known of the clock, as the message that `status` and `clock check` show."""

from authority.clock.bound import Reading
from authority.clock.gate import Now
from authority.clock.trust import Trust
from authority.clock.units import spoken
from worker_sdk.wire import authority_pb2 as api

_UNVERIFIED = "unverified: it follows this host's clock, and can only catch steps"


def clock_message(trust: Trust, now: Now, reading: Reading) -> api.Clock:
    agreed = trust.bound(reading)
    bound = agreed or now.bound
    message = api.Clock(
        trusted=now.trusted is not None,
        reason=now.reason or (_UNVERIFIED if trust.kind == "host" else ""),
        kind=trust.kind,
        skew_budget_us=trust.budget.skew_us,
        latched=bool(trust.latch(bound)),
    )
    if override := trust.override:
        message.override_left_us, message.override_by = override.until - reading.mono, override.by
        left = spoken(message.override_left_us)
        message.reason = now.reason or f"{override.by} has overridden it: for {left} more, this host's word will do"
    if bound is not None:
        message.offset_us = reading.wall - bound.middle
        message.earliest_us, message.latest_us = int(bound.earliest), int(bound.latest)
    for name, problem in trust.problems.items():
        source = message.sources.add(name=name, problem=problem)
        if sample := trust.samples.get(name):
            own = sample.at(reading)
            source.offset_us, source.error_us = reading.wall - own.middle, own.latest - own.middle
            source.age_us = reading.mono - sample.taken.mono
            if not problem and agreed is not None and own.gap_us(agreed):
                source.problem = "it disagrees with the others"
    return message
