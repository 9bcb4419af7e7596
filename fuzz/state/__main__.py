"""python -m fuzz.state [--seed FIRST] [--count N] [--native]"""

import argparse
import collections
import sys
import traceback

from fuzz.state.generator import random_case
from fuzz.state.twins import compare


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.state")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--native", action="store_true", help="compile, and do not interpret")
    flags = parser.parse_args()
    totals = collections.Counter()
    for seed in range(flags.seed, flags.seed + flags.count):
        source, steps = random_case(seed)
        try:
            totals += compare(source, steps, flags.native, may_refuse=True)
        except Exception:
            totals["faults"] += 1
            method = source[source.index("        def step") : source.index("    return Model")]
            print(f"seed {seed}\n{method}{chr(10).join(steps)}\n{traceback.format_exc(-4)}")
    print(f"{flags.count} cases:", ", ".join(f"{n} {what}" for what, n in totals.items()))
    return bool(totals["faults"])


sys.exit(main())
