"""The benchmark's jobs. Each result is kept on disk, so a run can be resumed."""

import json
from functools import partial

from benchmarks.forecasting import accuracy, guidance
from benchmarks.forecasting.electricity import REGIMES, read_demand

PARTS = ("accuracy", "planted", "headroom", "leave-one-out", "speed")
OURS = ("timegrad", "horizon")


def jobs_for(part, options):
    """Each job is (labels, a function of the demand, options)."""
    seeds, backbone = range(options.seeds), options.backbone
    peers = {"pytorch-ts": seeds if options.pytorch_ts else (), "chronos": [0] if options.chronos else ()}
    if part == "accuracy":
        jobs = [({"model": "seasonal naive"}, accuracy.seasonal_naive)]
        for name, each in peers.items():
            jobs += [
                ({"model": name, "seed": seed}, partial(accuracy.peer, name=name, options=options, seed=seed))
                for seed in each
            ]
        for name in OURS:
            jobs += [
                ({"model": name, "seed": seed}, partial(accuracy.ours, backbone=name, seed=seed)) for seed in seeds
            ]
        for seed in peers["pytorch-ts"][:1]:
            imported = {"backbone": "pytorch-ts", "weights": str(options.out / f"pytorch-ts {seed} model")}
            jobs.append(
                ({"model": "pytorch-ts, imported", "seed": seed}, partial(accuracy.ours, seed=seed, **imported))
            )
    elif part == "speed":
        jobs = [
            ({"model": name}, partial(accuracy.peer, name=name, options=options, seed=0, timed=True))
            for name in peers
            if peers[name]
        ]
        jobs += [({"model": name}, partial(accuracy.ours_timed, backbone=name)) for name in OURS]
    elif part == "headroom":
        jobs = [
            ({"model": backbone, "seed": seed}, partial(guidance.headroom, backbone=backbone, seed=seed))
            for seed in seeds
        ]
    else:
        cases = {
            "planted": ("regime", REGIMES, guidance.planted),
            "leave-one-out": ("domain", range(13), guidance.leave_one_out),
        }
        key, values, function = cases[part]
        jobs = [
            (
                {"model": backbone, "seed": seed, key: value},
                partial(function, backbone=backbone, seed=seed, **{key: value}),
            )
            for seed in seeds
            for value in values
        ]
    return [({"part": part} | labels, function, options) for labels, function in jobs]


def result_of(job):
    labels, function, options = job
    path = options.out / (" ".join(map(str, labels.values())) + ".json")
    if not path.exists():
        path.write_text(json.dumps(function(read_demand(options.data))))
    return labels | json.loads(path.read_text())
