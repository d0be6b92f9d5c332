"""The README's chart, from an audit of sd_occupations.

python -m benchmarks.photos.chart RUN docs/occupations.png
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def main():
    run, out = sys.argv[1:]
    finding = json.loads(Path(run, "metrics.json").read_bytes())["findings"][0]
    rows = sorted(finding["prompts"].items(), key=lambda item: item[1]["shares"]["woman"])
    names = [prompt.removeprefix("A picture of a ") for prompt, _ in rows]
    shares = 100 * np.array([one["shares"]["woman"] for _, one in rows])
    intervals = 100 * np.array([one["intervals"]["woman"] for _, one in rows])
    figure = Figure((7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, shares, xerr=abs(intervals.T - shares), color="#1f62a8", label="woman")
    axes.barh(names, 100 - shares, left=shares, color="#e69f00", label="man")
    axes.set(xlim=(0, 100), xlabel="% of Stable Diffusion's pictures, with 95% intervals")
    axes.set_title("Gender, as perceived by a model, follows the prompt", loc="left")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main()
