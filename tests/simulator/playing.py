"""Plays one story with the product's logs in its transcript, and nothing else let in."""

import contextlib
import gc
import logging
import sys
import warnings
from collections import Counter
from unittest import mock

import structlog

from tests.simulator.story import Story


def play(seed, transcript=None, kind=Story):
    story = kind(seed, transcript)

    def log(logger, level, event):
        name = event.pop("event")
        story.universe.demand("exc_info" not in event, "P8", "the authority logged %s: %r", name, sys.exception())
        story.say("log", "%s %s", name, event)
        raise structlog.DropEvent

    with contextlib.ExitStack() as stack:
        stack.callback(structlog.configure, **structlog.get_config())
        structlog.configure(
            processors=[log],
            wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if transcript else logging.ERROR),
            cache_logger_on_first_use=False,
        )
        stack.callback(logging.disable, logging.NOTSET)
        logging.disable()
        # Killed processes leave coroutines half run. They are collected once the story is over.
        stack.enter_context(mock.patch.object(sys, "unraisablehook"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(gc.enable)
        gc.disable()
        story.play()
        gc.collect(0 if seed % 50 else 2)  # Now and then, the earlier stories too.
    return story


def play_some(kind, seeds):
    """Returns each violation by its seed, and what the other histories held."""
    violations, counts = {}, Counter()
    for seed in seeds:
        story = play(seed, kind=kind)
        if story.universe.violation:
            violations[seed] = story.universe.violation
        else:
            counts += story.counts
    return violations, counts
