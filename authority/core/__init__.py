"""Every decision, as a pure function of the state, a command and the time. docs/glossary.md has the terms.

How one run goes through
------------------------
The node opens a `Transaction`, applies the waiting `commands` to it, calls `tick`, calls `flush`, commits the
writes, and only then replies. That is one batch. An enqueue usually takes two:

1. `CreateSchedule` makes a Schedule and a Run (schedules/create.py), and saves both, which marks them dirty.
2. `tick` gives the run its timer (dispatch/timers.py) and fires it (dispatch/waking.py). The run joins the ready
   queue, and the dispatcher claims it for a worker with a free slot.
3. `flush` encodes the run, with its schedule inside it. After the commit, the worker gets its delivery.
4. In a later batch, `AnswerWorker` brings the worker's Finish (runs/attempts.py), and `flush` moves the record
   into history.

A guard's run skips the ready queue: `EnterGuard` claims it for its caller at once (guards/entering.py).
workflows/ has what ties runs together. The run of an `on_failure` action is made between the tick and the flush.

Rules for a decision
--------------------
- Look up and check first, and change afterwards. A lookup may raise NotRead, and the command then runs again.
- After changing a record, call its `tx.save_*`. Timers, indexes, counts and keys all follow from that.
- Never ask whether something is in memory. A lookup brings in the whole task (state.py).

The invariants
--------------
invariants.py checks these after every batch in the tests:

- A new leader would rebuild from the store what this one has in memory.
- Each id is stored once. A task is wholly in memory, or wholly evicted.
- At most one run holds a fence key, and a key's line is in order of due time and then of acceptance.
- A parent and its unfinished children are in memory together, and no child outlives its parent unless detached.
- All that will be due has a timer, and every lease has a check no later than its end.
- Every count and index agrees with the records. All that is finished can be listed, and will be pruned.
- A batch writes no more than it reserved.

Where each promise is enforced
------------------------------
P1, P2  never early, never stale      clock/gate.py, from dispatch/dispatcher.py, guards/entering.py, runs/effects.py
P3      nothing on an uncertain clock dispatch/waking.py, and `Now.need_trust` wherever a cursor moves
P4      one run for each due time     model/ids.py, schedules/create.py and schedules/cursors.py
P5      one holder, rising tokens     dispatch/ready_queue.py, and `leased_run` in runs/attempts.py
P6      no effect twice               runs/effects.py, and `carry_on` in runs/attempts.py
P7      durable before it is told     node/leader.py and node/committer.py
P8      progress                      tick.py
P9      faithful replay               runs/steps.py, runs/pins.py and runs/waits.py, with the SDK
"""
