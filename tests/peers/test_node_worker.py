from pathlib import Path

from chaos.clock import until
from chaos.processes import Process
from tests.helpers import status_where

WORKER = Path(__file__).parents[2] / "examples/node_worker/worker.js"


async def test_a_worker_written_from_the_protos_works_and_is_refused_when_stale(stage, client):
    stage.processes.append(node := Process("node", ["node", str(WORKER), stage.address, "1.5"], stage.folder))
    await client.enqueue("send", id="first", expires_in=600)
    assert (await client.wait("first")).state == "SUCCEEDED"
    assert f"sent first with key {(await client.get_steps('first'))[0].idempotency_key}" in node.output()

    await client.enqueue("send", {"think_ms": 3000}, id="second")
    await until(lambda: "started second" in node.output())
    node.freeze()
    stage.worker("python")
    assert (await client.wait("second")).lease_owner.startswith("python")
    node.thaw()
    await until(lambda: "stopped second: REASON_STALE_TOKEN" in node.output())
    await status_where(client, lambda status: status.counts.get("stale_token_refused"))
    assert ("sent second" in node.output(), len(stage.provider.calls("second"))) == (False, 1)
