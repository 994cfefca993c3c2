"""An authority's settings, and how layers of given values become them."""

import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from authority.assembly import readers
from authority.assembly.readers import Reader
from authority.assembly.toml_files import known_keys, read_toml
from authority.clock.units import SECOND_US
from authority.core.model.quota import Quota
from worker_sdk.address import DEFAULT_PORT, Address, parse_address
from worker_sdk.codes import check_namespace
from worker_sdk.errors import InvalidRequest

DEFAULT_LISTEN = Address("127.0.0.1", DEFAULT_PORT)
_NTP_PORT = 123


def _setting(default: Any, read: Reader) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Settings:
    listen: Address = _setting(DEFAULT_LISTEN, readers.listen_address)
    advertise: Address | None = _setting(None, readers.address)
    http: Address | None = _setting(None, readers.address)
    store: str = _setting("sqlite:.clockfence/store.db", readers.text)
    namespace: tuple[str, ...] = _setting((), readers.many(check_namespace))
    ntp: tuple[Address, ...] = _setting((), readers.many(lambda text: parse_address(text, _NTP_PORT)))
    ntp_allow_local: bool = _setting(False, readers.switch)
    clock: str | None = _setting(None, readers.one_of("chrony", "kernel", "host"))
    chrony: Path | Address | None = _setting(None, readers.socket_or_address)
    accept_leaps: bool = _setting(False, readers.switch)
    skew_budget: float = _setting(0.5, readers.positive_seconds)
    ntp_poll: float = _setting(16.0, readers.positive_seconds)
    max_sample_age: float = _setting(120.0, readers.positive_seconds)
    lead: tuple[str, ...] = _setting((), readers.many(check_namespace))
    retention: float = _setting(Quota.retention_us / SECOND_US, readers.positive_seconds)
    retention_size: int = _setting(Quota.history_bytes, readers.size_bytes)
    dedupe_window: float = _setting(Quota.dedupe_us / SECOND_US, readers.positive_seconds)
    stream_retention: float = _setting(Quota.stream_retention_us / SECOND_US, readers.positive_seconds)
    max_pending: int = _setting(Quota.pending, readers.count)
    max_pending_size: int = _setting(Quota.pending_bytes, readers.size_bytes)
    store_quota: int = _setting(0, readers.size_bytes)
    tls_cert: Path | None = _setting(None, readers.path)
    tls_key: Path | None = _setting(None, readers.path)
    tls_client_ca: Path | None = _setting(None, readers.path)
    tokens: Path | None = _setting(None, readers.path)
    insecure: bool = _setting(False, readers.switch)
    alert_webhook: tuple[str, ...] = _setting((), readers.urls)
    alertmanager: tuple[str, ...] = _setting((), readers.urls)
    alert_slack: tuple[str, ...] = _setting((), readers.urls)
    overdue_after: float = _setting(300.0, readers.positive_seconds)
    log_format: str = _setting("text", readers.one_of("text", "json"))
    log_level: str = _setting("info", readers.one_of("debug", "info", "warning", "error"))

    @property
    def quota(self) -> Quota:
        retention_us, dedupe_us = (int(duration * SECOND_US) for duration in (self.retention, self.dedupe_window))
        limits = (self.max_pending, self.max_pending_size, self.store_quota)
        stream_retention_us = int(self.stream_retention * SECOND_US)
        return Quota(retention_us, self.retention_size, dedupe_us, *limits, stream_retention_us=stream_retention_us)

    @property
    def advertised(self) -> Address:
        wildcard = self.listen.host in ("0.0.0.0", "::")
        return self.advertise or (self.listen._replace(host=socket.gethostname()) if wildcard else self.listen)


_READERS: dict[str, Reader] = {setting.name: setting.metadata["read"] for setting in fields(Settings)}
NAMES = tuple(_READERS)


class Layer(NamedTuple):
    """The values from one place. One that is None or an empty list was not given."""

    values: Mapping[str, object]
    spell: Callable[[str], str] = str  # How that place writes a setting's name, for error messages.


def file_layer(config: object) -> Layer:
    """The settings in a TOML file, or none if `config` names no file."""
    table = read_toml(Path(str(config))) if config else {}
    try:
        return Layer(known_keys(table, NAMES), lambda name: f"{config}: {name}")
    except InvalidRequest as error:
        raise InvalidRequest(f"{config}: {error}") from None


def combine(layers: Iterable[Layer]) -> Settings:
    """A later layer wins. Each value is checked here, and `check` says whether they fit together."""
    values: dict[str, Any] = {}
    for layer in layers:
        given = {name: layer.values[name] for name in NAMES if layer.values.get(name) not in (None, [], ())}
        chooses_source = "ntp" in given or "clock" in given
        if chooses_source:  # The source is one choice, however it is spelled.
            values.pop("ntp", None)
            values.pop("clock", None)
        for name, value in given.items():
            try:
                values[name] = _READERS[name](value)
            except InvalidRequest as error:
                raise InvalidRequest(f"{layer.spell(name)}: {str(error).removeprefix('the value: ')}") from None
        if chooses_source and values.get("clock") != "chrony" and "chrony" not in given:
            values.pop("chrony", None)
    return Settings(**values)


def check_source(settings: Settings) -> None:
    if settings.chrony and settings.clock != "chrony":
        raise InvalidRequest("--chrony needs --clock chrony")
    if bool(settings.ntp) == bool(settings.clock):
        raise InvalidRequest(
            "choose one source of time: --ntp HOST (three are best), --clock chrony, --clock kernel or --clock host"
        )


def check(settings: Settings) -> None:
    check_source(settings)
    if settings.max_sample_age <= (settings.ntp_poll if settings.ntp else 1):
        raise InvalidRequest("--max-sample-age must be longer than the time between samples (--ntp-poll, or else 1s)")
    if bool(settings.tls_cert) != bool(settings.tls_key) or (settings.tls_client_ca and not settings.tls_cert):
        raise InvalidRequest("TLS needs both --tls-cert and --tls-key")
    if settings.namespace and not set(settings.lead) <= set(settings.namespace):
        raise InvalidRequest("--lead names a namespace that --namespace leaves out")
    protected = settings.tls_cert and (settings.tokens or settings.tls_client_ca)
    for address in (settings.listen, settings.http):
        if address is not None and not (address.is_loopback or protected or settings.insecure):
            raise InvalidRequest(
                f"{address} is beyond loopback, so it needs --tls-cert and --tls-key, with --tokens or "
                "--tls-client-ca. Or pass --insecure"
            )
