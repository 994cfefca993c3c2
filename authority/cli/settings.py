"""The settings of a command: from flags, then CLOCKFENCE_* variables, then the TOML file."""

import dataclasses
import os
from collections.abc import Mapping

from authority.assembly.settings import DEFAULT_LISTEN, NAMES, Layer, Settings, check, combine, file_layer

_DEFAULT_HTTP = DEFAULT_LISTEN._replace(port=DEFAULT_LISTEN.port + 1)


def load(flags: Mapping[str, object], defaults: Mapping[str, object]) -> Settings:
    """The settings of `serve` and `dev`."""
    settings = gather(flags, defaults)
    check(settings)
    # The default HTTP port goes with the default --listen, so that a second node needs only one flag.
    if settings.http is None and settings.listen == DEFAULT_LISTEN:
        return dataclasses.replace(settings, http=_DEFAULT_HTTP)
    return settings


def gather(flags: Mapping[str, object], defaults: Mapping[str, object]) -> Settings:
    """A flag that was not given is None."""
    in_file = file_layer(flags.get("config") or os.environ.get("CLOCKFENCE_CONFIG"))
    in_environment = Layer({name: os.environ.get(_variable(name)) or None for name in NAMES}, _variable)
    return combine([Layer(defaults), in_file, in_environment, Layer(flags, _flag)])


def _variable(name: str) -> str:
    return f"CLOCKFENCE_{name.upper()}"


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
