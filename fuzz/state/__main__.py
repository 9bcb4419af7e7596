"""python -m fuzz.state [--seed FIRST] [--count N] [--native] [--changing]"""

import argparse
import collections
import sys
import traceback

from fuzz.state.changing import changing_case
from fuzz.state.generator import random_case
from fuzz.state.twins import compare, compare_through_errors


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz.state")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--native", action="store_true", help="compile, and do not interpret")
    parser.add_argument("--changing", action="store_true", help="ints and shapes, and not state")
    flags = parser.parse_args()
    totals = collections.Counter()
    for seed in range(flags.seed, flags.seed + flags.count):
        source, steps = (changing_case if flags.changing else random_case)(seed)
        try:
            if flags.changing:
                totals += compare_through_errors(source, steps, flags.native)
            else:
                totals += compare(source, steps, flags.native, may_refuse=True)
        except Exception:
            totals["faults"] += 1
            method = source[source.index("@jit") :].partition("    return Model")[0]
            print(f"seed {seed}\n{method}{chr(10).join(steps)}\n{traceback.format_exc(-4)}")
    print(f"{flags.count} cases:", ", ".join(f"{n} {what}" for what, n in totals.items()))
    return bool(totals["faults"])


sys.exit(main())
