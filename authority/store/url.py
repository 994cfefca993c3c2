"""Opens the store that a URL names."""

import re
from pathlib import Path

from authority.store.contract import Store
from authority.store.etcd import EtcdStore
from authority.store.sqlite import SqliteStore
from worker_sdk.address import parse_addresses
from worker_sdk.errors import InvalidRequest


def open_store(url: str) -> Store:
    if match := re.fullmatch(r"sqlite:(?://)?([^\0]+)", url):
        return SqliteStore(str(Path(match[1]).expanduser().absolute()))
    if match := re.fullmatch(r"etcd://([^/]+)(?:/([\w./-]*))?", url, re.ASCII):
        members = parse_addresses(match[1], default_port=2379)
        return EtcdStore(members, (match[2] or "").strip("/") or "clockfence")
    raise InvalidRequest(f"bad store {url!r}: use sqlite:PATH or etcd://HOST:PORT[,HOST:PORT...][/PREFIX]")
