from worker_sdk.wire import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WorkerFrame(_message.Message):
    __slots__ = ("hello", "heartbeat", "requests")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    heartbeat: Heartbeat
    requests: _containers.RepeatedCompositeFieldContainer[Request]
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., requests: _Optional[_Iterable[_Union[Request, _Mapping]]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("name", "secret", "lease_ttl_us", "handlers", "highest_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_US_FIELD_NUMBER: _ClassVar[int]
    HANDLERS_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    secret: str
    lease_ttl_us: int
    handlers: _containers.RepeatedCompositeFieldContainer[Handler]
    highest_token: int
    def __init__(self, name: _Optional[str] = ..., secret: _Optional[str] = ..., lease_ttl_us: _Optional[int] = ..., handlers: _Optional[_Iterable[_Union[Handler, _Mapping]]] = ..., highest_token: _Optional[int] = ...) -> None: ...

class Handler(_message.Message):
    __slots__ = ("action", "retry", "concurrency", "rate", "rate_period_us", "per_tenant", "on_failure")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    RATE_PERIOD_US_FIELD_NUMBER: _ClassVar[int]
    PER_TENANT_FIELD_NUMBER: _ClassVar[int]
    ON_FAILURE_FIELD_NUMBER: _ClassVar[int]
    action: str
    retry: _types_pb2.Retry
    concurrency: int
    rate: int
    rate_period_us: int
    per_tenant: TenantLimits
    on_failure: str
    def __init__(self, action: _Optional[str] = ..., retry: _Optional[_Union[_types_pb2.Retry, _Mapping]] = ..., concurrency: _Optional[int] = ..., rate: _Optional[int] = ..., rate_period_us: _Optional[int] = ..., per_tenant: _Optional[_Union[TenantLimits, _Mapping]] = ..., on_failure: _Optional[str] = ...) -> None: ...

class TenantLimits(_message.Message):
    __slots__ = ("label", "concurrency", "rate", "rate_period_us")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    RATE_PERIOD_US_FIELD_NUMBER: _ClassVar[int]
    label: str
    concurrency: int
    rate: int
    rate_period_us: int
    def __init__(self, label: _Optional[str] = ..., concurrency: _Optional[int] = ..., rate: _Optional[int] = ..., rate_period_us: _Optional[int] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("run_id", "token")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    token: int
    def __init__(self, run_id: _Optional[str] = ..., token: _Optional[int] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("sequence", "slots", "leases", "prefetch", "hung_threads", "wall_us")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    HUNG_THREADS_FIELD_NUMBER: _ClassVar[int]
    WALL_US_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    slots: int
    leases: _containers.RepeatedCompositeFieldContainer[Lease]
    prefetch: int
    hung_threads: int
    wall_us: int
    def __init__(self, sequence: _Optional[int] = ..., slots: _Optional[int] = ..., leases: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ..., prefetch: _Optional[int] = ..., hung_threads: _Optional[int] = ..., wall_us: _Optional[int] = ...) -> None: ...

class AuthorityFrame(_message.Message):
    __slots__ = ("clock_trusted", "renewals", "deliveries", "replies", "revocations", "wakes")
    CLOCK_TRUSTED_FIELD_NUMBER: _ClassVar[int]
    RENEWALS_FIELD_NUMBER: _ClassVar[int]
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    WAKES_FIELD_NUMBER: _ClassVar[int]
    clock_trusted: bool
    renewals: _containers.RepeatedCompositeFieldContainer[Renewal]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    revocations: _containers.RepeatedCompositeFieldContainer[Revocation]
    wakes: _containers.RepeatedCompositeFieldContainer[Lease]
    def __init__(self, clock_trusted: bool = ..., renewals: _Optional[_Iterable[_Union[Renewal, _Mapping]]] = ..., deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ..., replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., revocations: _Optional[_Iterable[_Union[Revocation, _Mapping]]] = ..., wakes: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ...) -> None: ...

class Renewal(_message.Message):
    __slots__ = ("heartbeat", "leases")
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    heartbeat: int
    leases: _containers.RepeatedCompositeFieldContainer[Lease]
    def __init__(self, heartbeat: _Optional[int] = ..., leases: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ...) -> None: ...

class Revocation(_message.Message):
    __slots__ = ("lease", "why")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    lease: Lease
    why: str
    def __init__(self, lease: _Optional[_Union[Lease, _Mapping]] = ..., why: _Optional[str] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("lease", "heartbeat", "start_for_us", "fresh_for_us", "schedule_id", "definition", "scheduled_at_us", "expires_at_us", "span", "attempt", "fence_key", "authority_version", "has_steps", "prefetched", "lease_ttl_us", "parent_id", "stream_bytes", "must_rejoin")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    START_FOR_US_FIELD_NUMBER: _ClassVar[int]
    FRESH_FOR_US_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_ID_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    SCHEDULED_AT_US_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_US_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    FENCE_KEY_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_VERSION_FIELD_NUMBER: _ClassVar[int]
    HAS_STEPS_FIELD_NUMBER: _ClassVar[int]
    PREFETCHED_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_US_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    STREAM_BYTES_FIELD_NUMBER: _ClassVar[int]
    MUST_REJOIN_FIELD_NUMBER: _ClassVar[int]
    lease: Lease
    heartbeat: int
    start_for_us: int
    fresh_for_us: int
    schedule_id: str
    definition: _types_pb2.Definition
    scheduled_at_us: int
    expires_at_us: int
    span: _types_pb2.Span
    attempt: int
    fence_key: str
    authority_version: int
    has_steps: bool
    prefetched: bool
    lease_ttl_us: int
    parent_id: str
    stream_bytes: int
    must_rejoin: bool
    def __init__(self, lease: _Optional[_Union[Lease, _Mapping]] = ..., heartbeat: _Optional[int] = ..., start_for_us: _Optional[int] = ..., fresh_for_us: _Optional[int] = ..., schedule_id: _Optional[str] = ..., definition: _Optional[_Union[_types_pb2.Definition, _Mapping]] = ..., scheduled_at_us: _Optional[int] = ..., expires_at_us: _Optional[int] = ..., span: _Optional[_Union[_types_pb2.Span, _Mapping]] = ..., attempt: _Optional[int] = ..., fence_key: _Optional[str] = ..., authority_version: _Optional[int] = ..., has_steps: bool = ..., prefetched: bool = ..., lease_ttl_us: _Optional[int] = ..., parent_id: _Optional[str] = ..., stream_bytes: _Optional[int] = ..., must_rejoin: bool = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("id", "lease", "begin_effect", "report_effect", "record_step", "begin_wait", "finish", "pin_failure", "emit", "rejoin", "order", "is_progress")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    BEGIN_EFFECT_FIELD_NUMBER: _ClassVar[int]
    REPORT_EFFECT_FIELD_NUMBER: _ClassVar[int]
    RECORD_STEP_FIELD_NUMBER: _ClassVar[int]
    BEGIN_WAIT_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    PIN_FAILURE_FIELD_NUMBER: _ClassVar[int]
    EMIT_FIELD_NUMBER: _ClassVar[int]
    REJOIN_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    IS_PROGRESS_FIELD_NUMBER: _ClassVar[int]
    id: int
    lease: Lease
    begin_effect: BeginEffect
    report_effect: ReportEffect
    record_step: RecordStep
    begin_wait: BeginWait
    finish: Finish
    pin_failure: PinFailure
    emit: Emit
    rejoin: Rejoin
    order: Order
    is_progress: bool
    def __init__(self, id: _Optional[int] = ..., lease: _Optional[_Union[Lease, _Mapping]] = ..., begin_effect: _Optional[_Union[BeginEffect, _Mapping]] = ..., report_effect: _Optional[_Union[ReportEffect, _Mapping]] = ..., record_step: _Optional[_Union[RecordStep, _Mapping]] = ..., begin_wait: _Optional[_Union[BeginWait, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., pin_failure: _Optional[_Union[PinFailure, _Mapping]] = ..., emit: _Optional[_Union[Emit, _Mapping]] = ..., rejoin: _Optional[_Union[Rejoin, _Mapping]] = ..., order: _Optional[_Union[Order, _Mapping]] = ..., is_progress: bool = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("position", "completions", "elapsed_us")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    COMPLETIONS_FIELD_NUMBER: _ClassVar[int]
    ELAPSED_US_FIELD_NUMBER: _ClassVar[int]
    position: int
    completions: _containers.RepeatedCompositeFieldContainer[_types_pb2.Completion]
    elapsed_us: int
    def __init__(self, position: _Optional[int] = ..., completions: _Optional[_Iterable[_Union[_types_pb2.Completion, _Mapping]]] = ..., elapsed_us: _Optional[int] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "error", "permit", "step")
    ID_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PERMIT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    id: int
    error: _types_pb2.Error
    permit: Permit
    step: _types_pb2.Step
    def __init__(self, id: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., permit: _Optional[_Union[Permit, _Mapping]] = ..., step: _Optional[_Union[_types_pb2.Step, _Mapping]] = ...) -> None: ...

class BeginEffect(_message.Message):
    __slots__ = ("name", "input_json", "idempotent_for_us", "reconcile", "assume_done", "version", "follows_timeout", "is_whole_run", "child")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENT_FOR_US_FIELD_NUMBER: _ClassVar[int]
    RECONCILE_FIELD_NUMBER: _ClassVar[int]
    ASSUME_DONE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FOLLOWS_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    IS_WHOLE_RUN_FIELD_NUMBER: _ClassVar[int]
    CHILD_FIELD_NUMBER: _ClassVar[int]
    name: str
    input_json: str
    idempotent_for_us: int
    reconcile: bool
    assume_done: bool
    version: str
    follows_timeout: bool
    is_whole_run: bool
    child: Child
    def __init__(self, name: _Optional[str] = ..., input_json: _Optional[str] = ..., idempotent_for_us: _Optional[int] = ..., reconcile: bool = ..., assume_done: bool = ..., version: _Optional[str] = ..., follows_timeout: bool = ..., is_whole_run: bool = ..., child: _Optional[_Union[Child, _Mapping]] = ...) -> None: ...

class Child(_message.Message):
    __slots__ = ("id", "definition", "detached")
    ID_FIELD_NUMBER: _ClassVar[int]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    DETACHED_FIELD_NUMBER: _ClassVar[int]
    id: str
    definition: _types_pb2.Definition
    detached: bool
    def __init__(self, id: _Optional[str] = ..., definition: _Optional[_Union[_types_pb2.Definition, _Mapping]] = ..., detached: bool = ...) -> None: ...

class Permit(_message.Message):
    __slots__ = ("idempotency_key", "fresh_for_us", "reconcile")
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    FRESH_FOR_US_FIELD_NUMBER: _ClassVar[int]
    RECONCILE_FIELD_NUMBER: _ClassVar[int]
    idempotency_key: str
    fresh_for_us: int
    reconcile: bool
    def __init__(self, idempotency_key: _Optional[str] = ..., fresh_for_us: _Optional[int] = ..., reconcile: bool = ...) -> None: ...

class ReportEffect(_message.Message):
    __slots__ = ("name", "outcome", "result_json", "error", "reconciled", "begin_id", "refused", "final", "traceback", "duration_us", "untyped")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RECONCILED_FIELD_NUMBER: _ClassVar[int]
    BEGIN_ID_FIELD_NUMBER: _ClassVar[int]
    REFUSED_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    DURATION_US_FIELD_NUMBER: _ClassVar[int]
    UNTYPED_FIELD_NUMBER: _ClassVar[int]
    name: str
    outcome: _types_pb2.Outcome
    result_json: str
    error: str
    reconciled: bool
    begin_id: int
    refused: bool
    final: bool
    traceback: str
    duration_us: int
    untyped: bool
    def __init__(self, name: _Optional[str] = ..., outcome: _Optional[_Union[_types_pb2.Outcome, str]] = ..., result_json: _Optional[str] = ..., error: _Optional[str] = ..., reconciled: bool = ..., begin_id: _Optional[int] = ..., refused: bool = ..., final: bool = ..., traceback: _Optional[str] = ..., duration_us: _Optional[int] = ..., untyped: bool = ...) -> None: ...

class RecordStep(_message.Message):
    __slots__ = ("name", "result_json", "duration_us", "untyped")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    DURATION_US_FIELD_NUMBER: _ClassVar[int]
    UNTYPED_FIELD_NUMBER: _ClassVar[int]
    name: str
    result_json: str
    duration_us: int
    untyped: bool
    def __init__(self, name: _Optional[str] = ..., result_json: _Optional[str] = ..., duration_us: _Optional[int] = ..., untyped: bool = ...) -> None: ...

class PinFailure(_message.Message):
    __slots__ = ("name", "kind", "failure", "error", "traceback", "duration_us")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    DURATION_US_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: _types_pb2.StepKind
    failure: _types_pb2.Failure
    error: str
    traceback: str
    duration_us: int
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[_types_pb2.StepKind, str]] = ..., failure: _Optional[_Union[_types_pb2.Failure, _Mapping]] = ..., error: _Optional[str] = ..., traceback: _Optional[str] = ..., duration_us: _Optional[int] = ...) -> None: ...

class BeginWait(_message.Message):
    __slots__ = ("name", "kind", "wait_us", "until_us", "select", "child_id", "join", "topic", "throttle", "is_suspending")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    WAIT_US_FIELD_NUMBER: _ClassVar[int]
    UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    SELECT_FIELD_NUMBER: _ClassVar[int]
    CHILD_ID_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    THROTTLE_FIELD_NUMBER: _ClassVar[int]
    IS_SUSPENDING_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: _types_pb2.StepKind
    wait_us: int
    until_us: int
    select: str
    child_id: str
    join: int
    topic: str
    throttle: _types_pb2.Throttle
    is_suspending: bool
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[_Union[_types_pb2.StepKind, str]] = ..., wait_us: _Optional[int] = ..., until_us: _Optional[int] = ..., select: _Optional[str] = ..., child_id: _Optional[str] = ..., join: _Optional[int] = ..., topic: _Optional[str] = ..., throttle: _Optional[_Union[_types_pb2.Throttle, _Mapping]] = ..., is_suspending: bool = ...) -> None: ...

class Rejoin(_message.Message):
    __slots__ = ("child_ids", "is_last")
    CHILD_IDS_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    child_ids: _containers.RepeatedScalarFieldContainer[str]
    is_last: bool
    def __init__(self, child_ids: _Optional[_Iterable[str]] = ..., is_last: bool = ...) -> None: ...

class Emit(_message.Message):
    __slots__ = ("sequence", "parts", "marks")
    class Part(_message.Message):
        __slots__ = ("call", "values_json", "has_failed")
        CALL_FIELD_NUMBER: _ClassVar[int]
        VALUES_JSON_FIELD_NUMBER: _ClassVar[int]
        HAS_FAILED_FIELD_NUMBER: _ClassVar[int]
        call: str
        values_json: _containers.RepeatedScalarFieldContainer[str]
        has_failed: bool
        def __init__(self, call: _Optional[str] = ..., values_json: _Optional[_Iterable[str]] = ..., has_failed: bool = ...) -> None: ...
    class Mark(_message.Message):
        __slots__ = ("name", "emitted")
        NAME_FIELD_NUMBER: _ClassVar[int]
        EMITTED_FIELD_NUMBER: _ClassVar[int]
        name: str
        emitted: _types_pb2.Emitted
        def __init__(self, name: _Optional[str] = ..., emitted: _Optional[_Union[_types_pb2.Emitted, _Mapping]] = ...) -> None: ...
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    parts: _containers.RepeatedCompositeFieldContainer[Emit.Part]
    marks: _containers.RepeatedCompositeFieldContainer[Emit.Mark]
    def __init__(self, sequence: _Optional[int] = ..., parts: _Optional[_Iterable[_Union[Emit.Part, _Mapping]]] = ..., marks: _Optional[_Iterable[_Union[Emit.Mark, _Mapping]]] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ("ending", "result_json", "error", "final", "retry_after_us", "waits", "traceback", "hold", "skipped")
    class Ending(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ENDING_UNSPECIFIED: _ClassVar[Finish.Ending]
        ENDING_SUCCEEDED: _ClassVar[Finish.Ending]
        ENDING_FAILED: _ClassVar[Finish.Ending]
        ENDING_EXPIRED: _ClassVar[Finish.Ending]
        ENDING_SUSPENDED: _ClassVar[Finish.Ending]
        ENDING_HANDED_BACK: _ClassVar[Finish.Ending]
        ENDING_DECLINED: _ClassVar[Finish.Ending]
        ENDING_LEASE_LOST: _ClassVar[Finish.Ending]
        ENDING_HELD: _ClassVar[Finish.Ending]
        ENDING_CONTINUED: _ClassVar[Finish.Ending]
    ENDING_UNSPECIFIED: Finish.Ending
    ENDING_SUCCEEDED: Finish.Ending
    ENDING_FAILED: Finish.Ending
    ENDING_EXPIRED: Finish.Ending
    ENDING_SUSPENDED: Finish.Ending
    ENDING_HANDED_BACK: Finish.Ending
    ENDING_DECLINED: Finish.Ending
    ENDING_LEASE_LOST: Finish.Ending
    ENDING_HELD: Finish.Ending
    ENDING_CONTINUED: Finish.Ending
    ENDING_FIELD_NUMBER: _ClassVar[int]
    RESULT_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FINAL_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_US_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    ending: Finish.Ending
    result_json: str
    error: str
    final: bool
    retry_after_us: int
    waits: _containers.RepeatedCompositeFieldContainer[BeginWait]
    traceback: str
    hold: _types_pb2.Hold
    skipped: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ending: _Optional[_Union[Finish.Ending, str]] = ..., result_json: _Optional[str] = ..., error: _Optional[str] = ..., final: bool = ..., retry_after_us: _Optional[int] = ..., waits: _Optional[_Iterable[_Union[BeginWait, _Mapping]]] = ..., traceback: _Optional[str] = ..., hold: _Optional[_Union[_types_pb2.Hold, _Mapping]] = ..., skipped: _Optional[_Iterable[str]] = ...) -> None: ...
