"""`python -m invdiff_flow.measure`: bias and fidelity before and after, over three seeds of data and training."""

from tempfile import TemporaryDirectory

import pandas as pd

import invdiff
from invdiff_flow.fruit import bias, fidelity, fruit_table


def measure(seed):
    data = fruit_table(seed=seed)
    with TemporaryDirectory() as folder:
        run = invdiff.fit(task="table", backbone="flow", data=data, out=folder, seed=seed)
    tables = {"data": data, "before": run.sample(num=1000, delta=0, seed=99), "after": run.sample(num=1000, seed=99)}
    return {f"{score.__name__} {name}": score(table) for score in (bias, fidelity) for name, table in tables.items()}


if __name__ == "__main__":
    print(pd.DataFrame(map(measure, range(3))).agg(["mean", "std"]).T.round(3))
