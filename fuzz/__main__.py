"""Compile random programs, compare their results with a reference, and shrink each failure."""

import argparse
import itertools
import math
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

from eggtile.options import MATH
from fuzz.campaign import Campaign
from fuzz.cases import BACK_ENDS, FRONT_ENDS, TRACED, Case, draw, runnable
from fuzz.trial import trial
from fuzz.worker import Worker


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=float, default=math.inf)
    length.add_argument("--programs", type=int, default=math.inf)
    length.add_argument("--replay", type=Case.parse, metavar="CASE", help="in this process")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first one")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--steps", type=int, help="after which a program draws no more")
    kinds = [*FRONT_ENDS, *BACK_ENDS, TRACED, *MATH, "named"]
    parser.add_argument("--only", nargs="+", choices=kinds, default=[])
    args = parser.parse_args(arguments)
    if args.replay:
        outcome = trial(args.replay, lambda outline: print(outline.source, flush=True))
        print(outcome.verdict, outcome.detail)
        return int(outcome.failed)
    if unable := [name for name in args.only if name in BACK_ENDS and not runnable(name)]:
        parser.error(f"this machine cannot run {', '.join(unable)}")

    os.environ["OMP_NUM_THREADS"] = "1"  # the references' idle threads would spin
    cases = (draw(seed, args.only, args.steps) for seed in itertools.count(args.seed))
    campaign = Campaign(cases, args.programs, args.seconds)

    def job():
        with Worker() as worker:
            campaign.work(worker)

    with ThreadPoolExecutor(args.jobs) as pool:
        try:
            for future in [pool.submit(job) for _ in range(args.jobs)]:
                future.result()
        except KeyboardInterrupt:
            campaign.stop()
    print(campaign.summary())
    return int(bool(campaign.findings))


if __name__ == "__main__":
    sys.exit(main())
