"""The scenarios that come with Clockfence."""

from chaos.scenario import Scenario
from chaos.scenarios import clocks, mixed, processes

ALL = {
    one.name: one for module in (clocks, processes, mixed) for one in vars(module).values() if isinstance(one, Scenario)
}
