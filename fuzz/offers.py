"""How often admitting a fusion or tiling rule raises the predicted time, over random programs.

python -m fuzz.offers 0 200    # the seeds
"""

import argparse
from dataclasses import replace

from eggtile import Target
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_function
from eggtile.options import Options
from eggtile.saturate.rulebook import rulebook
from fuzz.numpy.generator import random_program
from tests.schedules import odd_options, space_for

TOLERANCE = 1.03  # the search keeps what is within 2% of the best


def rises(seed):
    """For each optional rule that a program uses, its predicted time over that without the rule."""
    options = odd_options(seed, "reorder") if seed % 2 else Options(Target("x86-64-v3"), threads=2)
    space = space_for(trace_function(*random_program(seed)).traced.graph, options)
    planner = compiler_for(options).planner
    plan = planner(space).plan()
    used = {rule for launch in plan.launches for rule in launch.kernel.rules}
    needed = {c.name for c in rulebook((), (), "reorder").scheduling if c.ruleset == "kernels"}

    def without(rule):
        rest = {goal: [o for o in menu if o.rule != rule] for goal, menu in space.offers.items()}
        return planner(replace(space, offers=rest)).plan()

    return {rule: plan.seconds / without(rule).seconds for rule in sorted(used - needed)}


def main():
    parser = argparse.ArgumentParser("python -m fuzz.offers", description=__doc__)
    parser.add_argument("seeds", type=int, nargs=2)
    ratios = []
    for seed in range(*parser.parse_args().seeds):
        for rule, ratio in rises(seed).items():
            ratios.append(ratio)
            if ratio > TOLERANCE:
                print(f"seed {seed}: {rule} makes it {ratio:.2f} times as slow")
    print(f"{sum(ratio > TOLERANCE for ratio in ratios)} rises in {len(ratios)} trials")


if __name__ == "__main__":
    main()
