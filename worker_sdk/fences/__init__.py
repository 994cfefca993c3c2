"""Fences at the resource. They stop the one caller that the SDK cannot: one that froze after its last check.

A fence remembers the highest token per fence key, and refuses a lower one. It also remembers each
idempotency key, and answers a repeat with the first result. No driver is imported until it is used.
"""

from worker_sdk.fences._ticket import Fenced
from worker_sdk.fences.http import FenceMiddleware, fence_headers, raise_if_fenced
from worker_sdk.fences.redis import RedisFence
from worker_sdk.fences.sql import PostgresFence, SqliteFence

__all__ = [
    "FenceMiddleware",
    "Fenced",
    "PostgresFence",
    "RedisFence",
    "SqliteFence",
    "fence_headers",
    "raise_if_fenced",
]
