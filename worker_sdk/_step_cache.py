"""The steps of runs that this worker has replayed, so that a run which resumes here fetches only what has changed."""

from typing import NamedTuple

from worker_sdk._calls import Calls, in_order
from worker_sdk.wire import authority_pb2 as api
from worker_sdk.wire import types_pb2 as types
from worker_sdk.wire import worker_pb2 as work

_MOST_BYTES = 64 * 1024 * 1024
_ENTRY_BYTES = 200  # What keeping a step costs beyond its encoding.


class _Known(NamedTuple):
    token: int  # The claim under which these were read.
    steps: dict[tuple[int, str], bytes]  # By kind and name. They are kept encoded, because a replay changes its copies.
    size_bytes: int


class StepCache:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._runs: dict[str, _Known] = {}  # The one that was used last comes last.
        self._size_bytes = 0

    async def steps(self, lease: work.Lease) -> list[types.Step]:
        """All of the run's steps, in the order in which they began."""
        known = self._runs.get(lease.run_id)
        request = api.ListStepsRequest(run_id=lease.run_id, known_token=known.token if known else 0, all_kinds=True)
        page = await self._calls.call("ListSteps", request, api.StepPage)
        fetched = list(page.items)
        if page.next_page:
            request.page = page.next_page
            fetched += [step async for step in self._calls.pages("ListSteps", request, api.StepPage)]
        unchanged = known.steps if known and page.only_changes else {}
        encoded = unchanged | {(step.kind, step.name): step.SerializeToString() for step in fetched}
        steps = {name: types.Step.FromString(data) for name, data in encoded.items()}
        # Open steps are not kept, because every listing has all of those that are still open.
        self._keep(lease, {name: encoded[name] for name, step in steps.items() if step.state != types.STEP_STATE_OPEN})
        return in_order(steps.values())

    def forget(self, run_id: str) -> None:
        if (known := self._runs.pop(run_id, None)) is not None:
            self._size_bytes -= known.size_bytes

    def _keep(self, lease: work.Lease, steps: dict[tuple[int, str], bytes]) -> None:
        self.forget(lease.run_id)
        size_bytes = sum(map(len, steps.values())) + _ENTRY_BYTES * (len(steps) + 1)
        if size_bytes > _MOST_BYTES:
            return
        self._runs[lease.run_id] = _Known(lease.token, steps, size_bytes)
        self._size_bytes += size_bytes
        while self._size_bytes > _MOST_BYTES:
            self.forget(next(iter(self._runs)))
