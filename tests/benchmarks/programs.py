"""Run random TensorFlow programs before and after pipelines, and report every difference.

python -m tests.benchmarks.programs --first 0 --count 5000 cleanup inference
"""

import argparse
import sys
import time

from tests.programs import differences, tf

REPORT_EVERY = 50


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pipelines", nargs="*", default=["cleanup", "inference"])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000, help="how many seeds to run")
    options = parser.parse_args()
    tf.get_logger().setLevel("ERROR")

    failed, started = 0, time.process_time()
    for done, seed in enumerate(range(options.first, options.first + options.count), start=1):
        found = differences(seed, options.pipelines)
        failed += bool(found)
        for line in found:
            print(f"seed {seed}, {line}", flush=True)
        if done % REPORT_EVERY == 0 or done == options.count:
            each = (time.process_time() - started) / done
            print(
                f"seeds {options.first} to {seed}: {failed} differ, {each:.2f} s each", flush=True
            )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
