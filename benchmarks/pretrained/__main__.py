"""The benchmarks of pretrained image models. Each can be stopped and resumed."""

import argparse
from importlib import import_module
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
parser.add_argument("benchmark", choices=["digits", "photos", "ddpm", "flow", "full_size"])
parser.add_argument("--mnist", type=Path, help="digits: a folder of MNIST's IDX files.")
parser.add_argument("--cifar", type=Path, help="photos, ddpm: an archive with a folder of JPEGs for each class.")
parser.add_argument("--methods", nargs="+", help="digits, ddpm, full_size: only these rows.")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("runs/pretrained"))
options = parser.parse_args()

records = import_module(f"benchmarks.pretrained.{options.benchmark}").run(options)
print(records.groupby("case", sort=False).agg(["mean", "std"]).round(3).to_string())
