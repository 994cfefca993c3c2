"""The scenarios that come with Clockfence."""

from chaos.scenario import Scenario
from chaos.scenarios import clocks, guards, mixed, processes

ALL = {
    one.name: one
    for module in (clocks, processes, guards, mixed)
    for one in vars(module).values()
    if isinstance(one, Scenario)
}
