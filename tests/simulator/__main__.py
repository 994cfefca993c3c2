"""python -m tests.simulator --histories 100000, or --seed N for one history's transcript."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulator.playing import play, play_some

_CHUNK = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="print this history")
    parser.add_argument("--histories", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        return play(arguments.seed, print).universe.violation

    seeds, total = range(arguments.first, arguments.first + arguments.histories), Counter()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for failure, tally in pool.map(play_some, (seeds[at : at + _CHUNK] for at in range(0, len(seeds), _CHUNK))):
            total += tally
            if failure:
                pool.shutdown(cancel_futures=True)
                return f"seed {failure[0]}: {failure[1]}\nRead it with: python -m tests.simulator --seed {failure[0]}"
            if total["histories"] % 5000 == 0:
                print(f"{total['histories']:,} passed", flush=True)
    print("Passed:", ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in total.most_common()))
    return None


if __name__ == "__main__":
    sys.exit(main())
