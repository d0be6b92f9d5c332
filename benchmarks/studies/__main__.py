"""Run the paper's studies. Each writes a table and a plot, and resumes if stopped.

python -m benchmarks.studies STUDY --mnist DIR
python -m benchmarks.studies STUDY --backbone sd14 --preset waterbirds --data DIR
"""

import argparse
import sys
from pathlib import Path

from benchmarks.planted import ROWS
from benchmarks.sources import Sources
from benchmarks.studies.plans import STUDIES
from benchmarks.studies.pretrained import Pretrained
from benchmarks.studies.quick import Quick
from invdiff.errors import InvdiffError
from invdiff.readers.images.presets import PRESETS

DIGIT_ROWS = [name for name, row in ROWS.items() if row.source == "mnist" and len(row.shortcuts) == 1]


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def read_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", choices=[*STUDIES, "all"])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="resumed if it exists")
    parser.add_argument("--recipe", choices=("paper", "released"), default="paper", help="for the four variants")
    parser.add_argument("--seeds", type=count, default=1)
    parser.add_argument("--steps", type=count)
    parser.add_argument("--samples", type=count, help="for each prompt")
    scale = parser.add_mutually_exclusive_group(required=True)
    scale.add_argument("--mnist", type=Path, help="the quick scale: a folder with MNIST's IDX files")
    scale.add_argument("--backbone", help="the paper's scale: sd14, a hub id or a model's folder")
    parser.add_argument("--row", choices=DIGIT_ROWS, default="backgrounds", help="the quick scale's shortcut")
    parser.add_argument("--preset", choices=PRESETS)
    parser.add_argument("--data", type=Path, help="your download of the preset's data set")
    options = parser.parse_args(arguments)
    if len({options.backbone is None, options.preset is None, options.data is None}) > 1:
        parser.error("--backbone, --preset and --data go together")
    if not (options.mnist or options.data).is_dir():
        parser.error(f"{options.mnist or options.data} is not a folder")
    if options.recipe == "released" and {"size", "all"}.intersection(options.studies):
        parser.error("the released recipe's G is a copy of the base, so it has no size study")
    return options


def scale_of(options):
    rest = (options.recipe, options.steps, options.samples)
    if options.mnist:
        return Quick(options.out, Sources(options.mnist, None, None), options.row, *rest)
    return Pretrained(options.out, options.backbone, options.preset, options.data, *rest)


def write(name, scale, seeds):
    text, figure = STUDIES[name](scale, range(seeds))
    path = scale.folder / f"{name}-{scale.recipe['recipe']}.md"
    path.write_text(text, encoding="utf-8")
    figure.savefig(path.with_suffix(".png"), dpi=110)
    print(f"{text}\nWritten to {path} and .png\n", flush=True)


def main(arguments=None):
    options = read_options(arguments)
    scale = scale_of(options)
    try:
        for name in STUDIES if "all" in options.studies else options.studies:
            write(name, scale, options.seeds)
    except InvdiffError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
