"""The settings of `serve`: from flags, then CLOCKFENCE_* variables, then the TOML file."""

import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from authority.cli.parsing import known_keys, read_toml, size_bytes
from authority.clock.units import SECOND_US
from authority.core.model.quota import Quota
from worker_sdk.address import DEFAULT_PORT, Address, parse_address
from worker_sdk.codes import check_namespace
from worker_sdk.errors import InvalidRequest
from worker_sdk.values import seconds

_DEFAULT_LISTEN = Address("127.0.0.1", DEFAULT_PORT)
_DEFAULT_HTTP = Address("127.0.0.1", DEFAULT_PORT + 1)
_NTP_PORT = 123

Reader = Callable[[object], Any]


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"expected text, not {value!r}")
    return value.strip()


def _address(value: object) -> Address:
    if _text(value).isdigit():
        raise InvalidRequest(f"bad address {value!r}: write HOST:PORT, such as 127.0.0.1:{value}")
    return parse_address(_text(value))


def _positive_seconds(value: object) -> float:
    if (duration_s := seconds(value, "the value")) < 0.001:
        raise InvalidRequest(f"{value!r} is less than 1ms")
    return duration_s


def _path(value: object) -> Path:
    return Path(os.path.expanduser(_text(value)))


def _count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9_,]{0,14}", str(value).strip()):
        raise InvalidRequest(f"expected a whole number from 1, not {value!r}")
    return int(re.sub("[_,]", "", str(value)))


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise InvalidRequest(f"expected true or false, not {value!r}")
    return word in ("true", "1", "yes", "on")


def _one_of(*choices: str) -> Reader:
    def read(value: object) -> str:
        if (word := _text(value).lower()) not in choices:
            raise InvalidRequest(f"expected {' or '.join(choices)}, not {value!r}")
        return word

    return read


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _many(read: Callable[[str], Any]) -> Reader:
    def read_all(value: object) -> tuple[Any, ...]:
        parts = [part for item in _listed(value) for part in _text(item).split(",")]
        items = tuple(read(part.strip()) for part in parts)
        if len(set(items)) < len(items):
            raise InvalidRequest("the same one is given twice")
        return items

    return read_all


def _urls(value: object) -> tuple[str, ...]:
    urls = tuple(url for item in _listed(value) for url in re.split(r"\s*,\s*(?=https?://)", _text(item)))
    if not all(
        re.fullmatch(r"https?://([^/@\s]+@)?([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?([/?]\S*)?", url) for url in urls
    ):
        raise InvalidRequest("expected a URL that starts with http:// or https://")  # It may be a secret.
    return urls


def _setting(default: Any, read: Reader) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Settings:
    listen: Address = _setting(_DEFAULT_LISTEN, _address)
    advertise: Address | None = _setting(None, _address)
    http: Address | None = _setting(None, _address)
    store: str = _setting("sqlite:.clockfence/store.db", _text)
    namespace: tuple[str, ...] = _setting((), _many(check_namespace))
    ntp: tuple[Address, ...] = _setting((), _many(lambda text: parse_address(text, _NTP_PORT)))
    clock: str | None = _setting(None, _one_of("kernel", "host"))
    skew_budget: float = _setting(0.5, _positive_seconds)
    ntp_poll: float = _setting(16.0, _positive_seconds)
    max_sample_age: float = _setting(120.0, _positive_seconds)
    lead: tuple[str, ...] = _setting((), _many(check_namespace))
    retention: float = _setting(Quota.retention_us / SECOND_US, _positive_seconds)
    retention_size: int = _setting(Quota.history_bytes, size_bytes)
    dedupe_window: float = _setting(Quota.dedupe_us / SECOND_US, _positive_seconds)
    max_pending: int = _setting(Quota.pending, _count)
    max_pending_size: int = _setting(Quota.pending_bytes, size_bytes)
    store_quota: int = _setting(0, size_bytes)
    tls_cert: Path | None = _setting(None, _path)
    tls_key: Path | None = _setting(None, _path)
    tls_client_ca: Path | None = _setting(None, _path)
    tokens: Path | None = _setting(None, _path)
    insecure: bool = _setting(False, _switch)
    alert_webhook: tuple[str, ...] = _setting((), _urls)
    alertmanager: tuple[str, ...] = _setting((), _urls)
    alert_slack: tuple[str, ...] = _setting((), _urls)
    overdue_after: float = _setting(300.0, _positive_seconds)
    log_format: str = _setting("text", _one_of("text", "json"))
    log_level: str = _setting("info", _one_of("debug", "info", "warning", "error"))

    @property
    def http_address(self) -> Address | None:
        """The default port goes with the default --listen, so that a second node needs only one flag."""
        return self.http or (_DEFAULT_HTTP if self.listen == _DEFAULT_LISTEN else None)

    @property
    def quota(self) -> Quota:
        retention_us, dedupe_us = (int(duration * SECOND_US) for duration in (self.retention, self.dedupe_window))
        limits = (self.max_pending, self.max_pending_size, self.store_quota)
        return Quota(retention_us, self.retention_size, dedupe_us, *limits)

    @property
    def advertised(self) -> Address:
        wildcard = self.listen.host in ("0.0.0.0", "::")
        return self.advertise or (self.listen._replace(host=socket.gethostname()) if wildcard else self.listen)


_READERS: dict[str, Reader] = {setting.name: setting.metadata["read"] for setting in fields(Settings)}


def load(flags: Mapping[str, object], defaults: Mapping[str, object]) -> Settings:
    """A flag that was not given is None."""
    config = flags.get("config") or os.environ.get("CLOCKFENCE_CONFIG")
    in_file = read_toml(Path(str(config))) if config else {}
    try:
        in_file = known_keys(in_file, _READERS)
    except InvalidRequest as error:
        raise InvalidRequest(f"{config}: {error}") from None
    in_environment = {name: os.environ.get(f"CLOCKFENCE_{name.upper()}") or None for name in _READERS}

    values: dict[str, Any] = {}
    layers: list[tuple[Mapping[str, object], Callable[[str], str]]] = [
        (defaults, str),
        (in_file, lambda name: f"{config}: {name}"),
        (in_environment, lambda name: f"CLOCKFENCE_{name.upper()}"),
        (flags, lambda name: f"--{name.replace('_', '-')}"),
    ]
    for layer, spelled in layers:
        given = {name: layer[name] for name in _READERS if layer.get(name) not in (None, [], ())}
        if "ntp" in given or "clock" in given:
            values.pop("ntp", None), values.pop("clock", None)  # One choice, however it is spelled.
        for name, value in given.items():
            try:
                values[name] = _READERS[name](value)
            except InvalidRequest as error:
                raise InvalidRequest(f"{spelled(name)}: {str(error).removeprefix('the value: ')}") from None
    settings = Settings(**values)
    _check(settings)
    return settings


def _check(settings: Settings) -> None:
    if bool(settings.ntp) == bool(settings.clock):
        raise InvalidRequest("choose one source of time: --ntp HOST (three are best), --clock kernel or --clock host")
    if settings.max_sample_age <= (settings.ntp_poll if settings.ntp else 1):
        raise InvalidRequest("--max-sample-age must be longer than the time between samples (--ntp-poll, or else 1s)")
    if bool(settings.tls_cert) != bool(settings.tls_key) or (settings.tls_client_ca and not settings.tls_cert):
        raise InvalidRequest("TLS needs both --tls-cert and --tls-key")
    if settings.namespace and not set(settings.lead) <= set(settings.namespace):
        raise InvalidRequest("--lead names a namespace that --namespace leaves out")
    protected = settings.tls_cert and (settings.tokens or settings.tls_client_ca)
    for address in (settings.listen, settings.http_address):
        if address is not None and not (address.is_loopback or protected or settings.insecure):
            raise InvalidRequest(
                f"{address} is beyond loopback, so it needs --tls-cert and --tls-key, with --tokens or "
                "--tls-client-ca. Or pass --insecure"
            )
