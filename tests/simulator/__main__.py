"""python -m tests.simulator --histories 100000, or --seed N for one history's transcript.

With --programs, each history runs one generated handler program, and its replays are judged.
With --wide, it makes every public call, under tiny batch and cache limits.
"""

import argparse
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulator.playing import play, play_some
from tests.simulator.replay.story import ReplayStory
from tests.simulator.story import Story
from tests.simulator.wide.story import WideStory

_CHUNK = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="print this history")
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    parser.add_argument("--programs", action="store_true", help="run generated handler programs")
    parser.add_argument("--wide", action="store_true", help="make every public call, under tiny limits")
    arguments = parser.parse_args()
    kind = ReplayStory if arguments.programs else WideStory if arguments.wide else Story
    if arguments.seed is not None:
        return play(arguments.seed, print, kind).universe.violation

    seeds, total = range(arguments.first, arguments.first + arguments.histories), Counter()
    with Pool(arguments.jobs) as pool:
        chunks = (seeds[at : at + _CHUNK] for at in range(0, len(seeds), _CHUNK))
        for failure, counts in pool.imap(partial(play_some, kind), chunks):
            total += counts
            if failure:
                seed, violation = failure
                flags = f"{'--programs ' * arguments.programs}{'--wide ' * arguments.wide}--seed {seed}"
                return f"seed {seed}: {violation}\nRead it with: python -m tests.simulator {flags}"
            if total["histories"] % 5000 == 0:
                print(f"{total['histories']:,} passed", flush=True)
    print("Passed:", ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in total.most_common()))
    return None


if __name__ == "__main__":
    sys.exit(main())
