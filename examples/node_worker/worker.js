// A worker for the action "send", written from protos/clockfence/v1/worker.proto alone.
//
//   npm install && node worker.js [ADDRESS] [LEASE_TTL_SECONDS]
//
// It exits when its stream breaks, and leaves the rest to a supervisor. A fuller worker would
// reconnect with the same secret, and so keep its leases.

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const [address = "127.0.0.1:7420", ttlSeconds = 15] = process.argv.slice(2);
const ttlUs = ttlSeconds * 1e6;
const includeDirs = [fileURLToPath(new URL("../../protos", import.meta.url))];
const protos = loader.loadSync("clockfence/v1/worker.proto", { includeDirs, longs: Number, enums: String });
const { Dispatch } = grpc.loadPackageDefinition(protos).clockfence.v1;
const stream = new Dispatch(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 }).Work();

const held = new Map(); // By run id and token.
const beats = new Map(); // When each was sent, by sequence.
const replies = new Map();
let sequence = 0, requestId = 0;

const keyOf = (lease) => `${lease.runId} ${lease.token}`;
// Every deadline counts from when we sent something, on the monotonic clock, less 0.1% for drift.
const deadline = (sentAt, us = Infinity) => sentAt + (us / 1000) * 0.999;

function beat(hello) {
  beats.set(++sequence, performance.now());
  stream.write({ hello, heartbeat: { sequence, slots: 4, leases: [...held.values()].map((run) => run.lease) } });
}

function ask(lease, request) {
  stream.write({ requests: [{ id: ++requestId, lease, ...request }] });
  return new Promise((resolve) => replies.set(requestId, resolve));
}

async function effect(run, name, act) {
  for (;;) {
    const sentAt = performance.now();
    const { id: beginId, error, permit, step } = await ask(run.lease, { beginEffect: { name } });
    if (step) return; // An earlier attempt did it.
    const report = (outcome) => ask(run.lease, { reportEffect: { name, beginId, outcome } });
    const freshUntil = permit?.freshForUs === undefined ? run.freshUntil : deadline(sentAt, permit.freshForUs);
    const refusal = error?.reason
      ?? (performance.now() >= run.until ? "REASON_STALE_TOKEN" : performance.now() >= freshUntil && "REASON_RUN_EXPIRED");
    if (!refusal) {
      try {
        await act(permit);
      } catch (failure) {
        await report("OUTCOME_UNKNOWN"); // It may have happened all the same.
        throw failure;
      }
      return report("OUTCOME_PERFORMED");
    }
    await report("OUTCOME_NOT_PERFORMED");
    if (refusal !== "REASON_CLOCK_UNCERTAIN") throw new Error(refusal);
    await sleep(500);
  }
}

async function send(run, payload) {
  await sleep(payload?.think_ms ?? 0);
  await effect(run, "email", (permit) => console.log(`sent ${run.lease.runId} with key ${permit.idempotencyKey}`));
}

async function execute({ lease, heartbeat, startForUs, freshForUs, definition }) {
  const sentAt = beats.get(heartbeat);
  const run = { lease, until: deadline(sentAt, 0.8 * ttlUs), freshUntil: deadline(sentAt, freshForUs) };
  held.set(keyOf(lease), run);
  let finish = { ending: "ENDING_DECLINED" };
  if (performance.now() < Math.min(run.until, run.freshUntil, deadline(sentAt, startForUs))) {
    console.log(`started ${lease.runId} with token ${lease.token}`);
    try {
      await send(run, JSON.parse(definition.payloadJson || "null"));
      finish = { ending: "ENDING_SUCCEEDED" };
    } catch ({ message }) {
      console.log(`stopped ${lease.runId}: ${message}`);
      finish = { ending: message === "REASON_RUN_EXPIRED" ? "ENDING_EXPIRED" : "ENDING_FAILED", error: message };
    }
  } else {
    beat();
  }
  await ask(lease, { finish });
  held.delete(keyOf(lease));
}

stream.on("data", ({ renewals = [], deliveries = [], replies: answers = [], revocations = [] }) => {
  for (const { heartbeat, leases = [] } of renewals) {
    for (const run of leases.map((lease) => held.get(keyOf(lease)))) {
      if (run) run.until = deadline(beats.get(heartbeat), 0.8 * ttlUs);
    }
    for (const old of beats.keys()) if (old < heartbeat) beats.delete(old);
  }
  for (const delivery of deliveries) if (!held.has(keyOf(delivery.lease))) execute(delivery);
  for (const { lease } of revocations) if (held.has(keyOf(lease))) held.get(keyOf(lease)).until = 0;
  for (const reply of answers) {
    replies.get(reply.id)?.(reply);
    replies.delete(reply.id);
  }
});
stream.on("error", ({ details }) => {
  console.error(`the stream ended: ${details}`);
  process.exit(1);
});

beat({ name: "node", secret: randomBytes(16).toString("hex"), leaseTtlUs: ttlUs, handlers: [{ action: "send" }] });
setInterval(beat, ttlUs / 1000 / 5);
