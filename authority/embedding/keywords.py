"""The settings of an embedded authority. They come from keywords, and never from the environment."""

import re
from collections.abc import Mapping

from authority.assembly.settings import NAMES, Layer, Settings, check, combine, file_layer
from authority.assembly.toml_files import known_keys
from worker_sdk.errors import InvalidRequest

# The host program's logging decides what is shown, unless it asks for less here.
_DEFAULTS = {"listen": "127.0.0.1:0", "log_level": "debug"}


def read_keywords(keywords: Mapping[str, object]) -> Settings:
    given = known_keys(keywords, (*NAMES, "config"))
    settings = combine([Layer(_DEFAULTS), file_layer(given.get("config")), Layer(given)])
    try:
        check(settings)
    except InvalidRequest as error:
        raise InvalidRequest(_respell_flags(str(error))) from None
    return settings


def _respell_flags(message: str) -> str:
    message = re.sub(r"--clock (\w+)", r'clock="\1"', message)
    message = message.replace("--ntp HOST", "ntp=[HOST, ...]").replace("--insecure", "insecure=True")
    return re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), message)
