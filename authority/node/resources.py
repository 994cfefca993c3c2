"""What all the namespaces of one node share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from authority.core.model.quota import Quota
from authority.core.state import Pace
from authority.core.storage.transaction import Transaction
from authority.node.clock import Clock
from authority.node.heads import HeadWatcher
from authority.store.contract import Store

if TYPE_CHECKING:
    from authority.node.leader import Leader


@dataclass(frozen=True)
class Identity:
    process: str
    host: str
    address: str
    prefers: tuple[str, ...] = ()  # The namespaces that it leads whenever it can.


@dataclass
class Resources:
    store: Store
    clock: Clock
    identity: Identity
    quota: Quota
    pace: Pace = field(default_factory=Pace)
    after_batch: Callable[[Transaction], None] | None = None  # Tests check the invariants here.
    leaders: list["Leader"] = field(default_factory=list)  # The first shows the standbys that this process is alive.
    heads: HeadWatcher = field(init=False)

    def __post_init__(self) -> None:
        self.heads = HeadWatcher(self.store, self.clock)
