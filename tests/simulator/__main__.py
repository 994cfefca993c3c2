"""python -m tests.simulator --histories 100000, or --seed N for one history's transcript.

With --programs, each history runs one generated handler program, and its replays are judged.
With --wide, it makes every public call, under tiny batch and cache limits.
With --poison, one run stops every worker that starts it, and its neighbours must still succeed.
"""

import argparse
import sys
from collections import Counter
from functools import partial
from multiprocessing import Pool

from tests.simulator.playing import play, play_some
from tests.simulator.poison import PoisonStory
from tests.simulator.replay.story import ReplayStory
from tests.simulator.story import Story
from tests.simulator.wide.story import WideStory

_CHUNK = 20
_KINDS = {"programs": ReplayStory, "wide": WideStory, "poison": PoisonStory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="print this history")
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    parser.add_argument("--programs", action="store_true", help="run generated handler programs")
    parser.add_argument("--wide", action="store_true", help="make every public call, under tiny limits")
    parser.add_argument("--poison", action="store_true", help="one run stops every worker that starts it")
    parser.add_argument("--keep-going", action="store_true", help="report every violation, and not only the first")
    arguments = parser.parse_args()
    chosen = [name for name in _KINDS if getattr(arguments, name)]
    kind = _KINDS[chosen[0]] if chosen else Story
    if arguments.seed is not None:
        return play(arguments.seed, print, kind).universe.violation

    seeds, total, failed = range(arguments.first, arguments.first + arguments.histories), Counter(), 0
    flags = "".join(f"--{name} " for name in chosen)
    with Pool(arguments.jobs) as pool:
        chunks = (seeds[at : at + _CHUNK] for at in range(0, len(seeds), _CHUNK))
        for violations, counts in pool.imap(partial(play_some, kind), chunks):
            total += counts
            for seed, violation in violations.items():
                report = f"seed {seed}: {violation}\nRead it with: python -m tests.simulator {flags}--seed {seed}"
                if not arguments.keep_going:
                    return report
                print(report, flush=True)
                failed += 1
            if (total["histories"] + failed) % 5000 == 0:
                print(f"{total['histories']:,} passed", flush=True)
    print("Passed:", ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in total.most_common()))
    return f"{failed} failed" if failed else None


if __name__ == "__main__":
    sys.exit(main())
