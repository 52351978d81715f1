"""Run benchmarks and print their tables, as docs/benchmarks.md holds them."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from .harness import BenchmarkSetup

BENCHMARK_NAMES = [
    "similar",
    "copies",
    "verdicts",
    "duplicates",
    "speed",
    "serving",
    "recognition",
    "detection",
    "audit",
    "pca",
    "tools",
    "neural",
    "words",
    "gpu",
    "keys",
    "scale",
    "filters",
    "shards",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of data sets that docs/benchmarks.md describes")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARK_NAMES)}; by default all")
    parser.add_argument("--work", type=Path, help="cache generated images in this directory")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(BENCHMARK_NAMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        setup = BenchmarkSetup(options.data.resolve(), (options.work or Path(scratch)).resolve(), options.seed)
        setup.work.mkdir(parents=True, exist_ok=True)
        for name in options.names or BENCHMARK_NAMES:
            for table in import_module(f".{name}", __package__).run_benchmark(setup):
                print(table, flush=True)


if __name__ == "__main__":
    main()
