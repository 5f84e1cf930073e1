"""python -m benchmarks [--data FOLDER] [--work FOLDER] [NAME...]"""

import argparse
import platform
import sys
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import markdown
from mcbm.numerics.device import best_device, best_precision

HERE = Path(__file__).parent
NAMES = sorted(path.stem for path in HERE.glob("[a-z]*.py") if "\ndef run(bench" in path.read_text("utf-8"))

parser = argparse.ArgumentParser(description="Measure mcbm beside its peers.")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
parser.add_argument("--data", type=Path, default=HERE.parent.parent / "shared" / "data", help="holds the photo sets")
parser.add_argument("--work", type=Path, default=HERE.parent / "runs" / "bench", help="keeps runs for next time")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(NAMES)}")
bench = Bench(arguments.data.resolve() if (arguments.data / "cub50").is_dir() else None, arguments.work.resolve())
device = best_device()
sys.stdout.write(
    f"{platform.machine()}, {torch.get_num_threads()} threads, {device}, {best_precision(device)}, "
    f"torch {torch.__version__}, {'photo sets' if bench.data else 'drawn sample only'}\n"
)
for name in arguments.names or NAMES:
    sys.stdout.write(f"\n## {name}\n\n{markdown(import_module(f'benchmarks.{name}').run(bench))}\n")
    sys.stdout.flush()
