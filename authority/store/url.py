"""Opens the store that a URL names."""

import os
import re
from pathlib import Path
from typing import cast, get_args
from urllib.parse import unquote

from authority.store.contract import Store
from authority.store.etcd_client import Cluster
from authority.store.sqlite import SqliteStore
from worker_sdk import Tls
from worker_sdk.address import parse_addresses
from worker_sdk.errors import InvalidRequest, NotFound

_ETCD = re.compile(r"etcd://(?:([^:@/]+)(?::([^@]*))?@)?([^/?@]+)(?:/([\w./-]*))?(?:\?([^\0]*))?", re.ASCII)
_OPTIONS = ("tls", "ca", "cert", "key", "password_file", "compact")


def open_store(url: str, *, must_exist: bool = False) -> Store:
    if match := re.fullmatch(r"sqlite:(?://)?([^\0]+)", url):
        path = Path(os.path.expanduser(match[1])).absolute()
        if must_exist and not os.path.exists(path):
            raise NotFound(f"there is no store at {path}")
        return SqliteStore(str(path))
    if match := _ETCD.fullmatch(url):
        return _open_etcd(*(part or "" for part in match.groups()))
    shown = re.sub(r"(?s)(?<=//).*@|^[^/].*@", "***@", url)  # It may hold a password.
    raise InvalidRequest(f"bad store {shown!r}: use sqlite:PATH or etcd://HOST:PORT[,HOST:PORT...][/PREFIX]")


def _open_etcd(user: str, password: str, hosts: str, prefix: str, query: str) -> Store:
    from authority.store.etcd import EtcdStore  # Commands that need no etcd start faster without it.
    from authority.store.etcd_upkeep import Compaction

    options = {name: unquote(value) for name, _, value in (part.partition("=") for part in query.split("&") if part)}
    if options.keys() - set(_OPTIONS):
        raise InvalidRequest(f"the store has an unknown option; the options are {', '.join(_OPTIONS)}")
    if (compaction := options.get("compact", "auto")) not in get_args(Compaction):
        raise InvalidRequest(f"the store's compact must be auto, always or never, not {compaction!r}")
    if options.get("tls", "true") != "true":
        raise InvalidRequest("the store's tls can only be true; leave it out for plain text")
    password = unquote(password)
    if path := options.get("password_file"):
        try:
            password = Path(path).read_text("utf-8-sig").rstrip("\r\n")
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"cannot read the store's password_file {path}: {error}") from None
    files = [options.get(name) for name in ("ca", "cert", "key")]
    tls = Tls(*files) if any(files) or "tls" in options else None
    cluster = Cluster(tuple(parse_addresses(hosts, default_port=2379)), tls, unquote(user), password)
    return EtcdStore(cluster, prefix.strip("/") or "clockfence", cast(Compaction, compaction))
