"""Keeps the HTTP response of a model's error, so that a replay decides on a retry as the first pass did.

A pinned error keeps only its plain attributes, and the use of any other holds the run. The framework's
retry policies read the response's status and a few of its headers.
"""

from collections.abc import Iterator

import httpx2

from worker_sdk._replay.lost import Lost

_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry", "x-request-id")
_PACKED = "_packed_response"


def pack(error: Exception) -> None:
    for link in _chain(error):
        if isinstance(response := vars(link).get("response"), httpx2.Response):
            headers = {name: response.headers[name] for name in _HEADERS if name in response.headers}
            vars(link)[_PACKED] = {"status_code": response.status_code, "headers": headers}


def unpack(error: Exception) -> None:
    for attributes in map(vars, _chain(error)):
        # `isinstance` would count as a use of the placeholder.
        if _PACKED in attributes and type(attributes.get("response")) is Lost:
            attributes["response"] = httpx2.Response(**attributes[_PACKED])


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
