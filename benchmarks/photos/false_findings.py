"""How often an audit finds something in pictures whose prompts are shuffled."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.photos.sets import audited, faces, read
from benchmarks.results import remembered

SETS = 100
SIZES = (60, 200, 500, 1000, 2000)


def measure(options, seed):
    sources = [read(options.data / name) for name in ("sd_occupations", "waterbirds_rebuilt", "bar")]
    table = [*sources, faces(options.data, ["gender"], seed)][seed % 4]
    table = table.sample(min(len(table), SIZES[seed % 5]), random_state=seed)
    shuffled = table.assign(text=np.random.default_rng(seed).permutation(table.text))
    verdict = audited(shuffled, options.out / f"shuffled {len(table)} {seed % 4}", seed=seed)[0].verdict
    return {"pictures": len(table), "verdict": verdict}


def run(options):
    results = pd.DataFrame(
        remembered(options.out / "results" / f"shuffled {seed}.json", partial(measure, options, seed))
        for seed in range(SETS)
    )
    verdicts = {one: results.verdict == one for one in ("found", "none", "inconclusive")}
    return pd.DataFrame({"case": np.where(results.pictures < 500, "under 500 pictures", "500 or more")} | verdicts)
