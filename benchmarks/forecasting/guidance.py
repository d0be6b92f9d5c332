"""What a guide gains over the base, and over a control that gets the same extra training."""

from benchmarks.forecasting.accuracy import start_training
from benchmarks.forecasting.electricity import PATHS, REGIMES, TEST_FROM, plant
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.backtests import backtest, pooled, test_origins
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.study import hold_out_one
from invdiff.tasks.timeseries.task import SeriesTask
from invdiff.tasks.timeseries.windows import Cutter


def leave_one_out(demand, backbone, seed, domain):
    settings = SeriesSettings(backbone=backbone, data=None, holidays="AU", test_from=TEST_FROM, seed=seed)
    panel = read_panel(demand, settings)
    domains = Domains.of(panel, settings)
    steps = Split(panel, domains, None, settings).settings.steps
    scores = hold_out_one(Split(panel, domains, domain, settings), [steps]).squeeze()
    return scores["crps"].to_series().to_dict() | {"kept": bool(scores["kept"].sel(model="guided"))}


def planted(demand, backbone, seed, regime):
    """Environments are inferred, though an announced regime's covariate marks its days. CRPS is given day by day."""
    covariates = ["event"] if REGIMES[regime][2] else []
    settings = SeriesSettings(
        backbone=backbone, data=None, holidays="AU", test_from=TEST_FROM, seed=seed, covariates=covariates
    )
    panel = read_panel(plant(demand, regime, seed), settings, ["regime"])
    split = Split(panel, Domains.of(panel, settings), None, settings)
    goal = SeriesTask(split).prepared()
    truth, cutter = Domains.from_column(panel, "regime"), Cutter(split.base, split.inputs, panel)
    origins = test_origins(cutter, truth, split.test_start)
    models = {"base": goal.model, "control": goal.variant(control=True).pursue().model, "guided": goal.pursue().model}
    result = {"kept": models["guided"].guidance is not None}
    for name, model in models.items():
        scores = backtest(model, cutter, truth, origins, PATHS, seed=0)
        rare = scores["domain"] == truth.number_of("rare")
        for key, variable in ((name, "crps"), ("size", "size")):
            result[f"all {key}"] = scores[variable].sum(["series", "step"]).values.tolist()
            result[f"rare {key}"] = scores[variable].where(rare).sum(["series", "step"]).values.tolist()
    return result


def headroom(demand, backbone, seed):
    """The CRPS on each regime's days when nothing is planted: about the best that any guide could reach."""
    goal = start_training(demand, backbone=backbone, seed=seed)
    split, panel = goal.split, goal.split.panel
    cutter, result = Cutter(split.base, split.inputs, panel), {}
    for regime in REGIMES:
        truth = Domains.from_column(read_panel(plant(demand, regime, seed), split.settings, ["regime"]), "regime")
        scores = backtest(goal.model, cutter, truth, test_origins(cutter, truth, split.test_start), PATHS, seed=0)
        result[regime] = pooled(scores, scores["domain"] == truth.number_of("rare"))["crps"]
    return result
