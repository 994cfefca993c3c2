import subprocess
import sys

import pytest

from tests.sabotage import ROOT, SABOTAGES
from tests.simulator.playing import play
from tests.simulator.poison import PoisonStory
from tests.simulator.replay.story import ReplayStory
from tests.simulator.story import Story
from tests.simulator.wide.story import WideStory


def test_every_promise_holds():
    stories = {seed: play(seed) for seed in range(40)}
    assert {seed: story.universe.violation for seed, story in stories.items() if story.universe.violation} == {}
    assert sum(story.witness.calls.total() for story in stories.values()) > 80


def test_every_replay_of_a_generated_program_is_faithful():
    stories = {seed: play(seed, kind=ReplayStory) for seed in range(40)}
    assert {seed: story.universe.violation for seed, story in stories.items() if story.universe.violation} == {}
    assert sum(story.oracle.effects for story in stories.values()) > 80


def test_every_public_operation_keeps_the_invariants():
    stories = {seed: play(seed, kind=WideStory) for seed in range(40)}
    assert {seed: story.universe.violation for seed, story in stories.items() if story.universe.violation} == {}
    assert sum(story.witness.commits for story in stories.values()) > 500


def test_a_run_that_stops_its_workers_fails_alone():
    stories = {seed: play(seed, kind=PoisonStory) for seed in range(15)}
    assert {seed: story.universe.violation for seed, story in stories.items() if story.universe.violation} == {}
    assert sum(story.faults["poison"] for story in stories.values()) > 40


@pytest.mark.parametrize(("kind", "flags"), [(Story, []), (ReplayStory, ["--programs"]), (WideStory, ["--wide"])])
@pytest.mark.slow
def test_a_seed_replays_word_for_word_in_another_process(kind, flags):
    faults = 0
    for seed in (3, 14):
        play(seed, (lines := []).append, kind)
        command = [sys.executable, "-m", "tests.simulator", *flags, "--seed", str(seed)]
        assert subprocess.run(command, capture_output=True, text=True).stdout.splitlines() == lines
        faults += sum("FAULT" in line for line in lines)
    assert faults > 0


@pytest.mark.parametrize("name", SABOTAGES)
def test_each_sabotage_still_applies(name):
    sabotage = SABOTAGES[name]
    assert (ROOT / sabotage.file).read_text().count(sabotage.sound) == 1
