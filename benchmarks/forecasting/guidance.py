"""What the guide gains when an input fails, and under real shifts against a control with the same extra training."""

from dataclasses import replace

import numpy as np

from benchmarks.forecasting.accuracy import cutter_for, scores_of, task_for, totals
from benchmarks.forecasting.archive import ELECTRICITY_TEST
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.failures import FAILURES, failing
from invdiff.tasks.timeseries.study import LENGTHS, hold_out_one
from invdiff.tasks.timeseries.task import SeriesTask

ESTIMATE_ERROR = 0.005
LOCKDOWN = "2020-03-01"


def crossed(values, age):
    """A failure that neither training nor the check makes: each series gets another's feed."""
    return np.roll(values, 1, axis=0)


# Each gives the covariate columns for the electricity table.
INPUTS = {
    "temperature": lambda rows: {"input": rows.Temperature},
    "planted estimate": lambda rows: {
        "input": rows.Demand * np.random.default_rng(0).normal(1, ESTIMATE_ERROR, len(rows))
    },
}


def failing_input(case, seed, options):
    """The CRPS of the base and the guide as the input holds, and as it fails from the test period's start on."""
    task = task_for(case, seed=seed)
    goal = task.prepared()
    models, cutter = {"base": goal.model, "guided": goal.pursue().model}, cutter_for(task)
    tested, result = np.arange(len(case.panel.times)) >= case.start, {}
    for kind, fail in ({"holds": lambda values, age: values} | FAILURES | {"crossed": crossed}).items():
        given = failing(cutter, "input", lambda values, age, fail=fail: np.where(tested, fail(values, age), values))
        for name, model in models.items():
            scores = scores_of(model, given, case)
            result[f"{name} {kind}"] = totals(scores)["crps"]
            if kind == "holds":
                result[f"{name} raced"] = totals(scores.isel(origin=np.isin(case.origins, case.raced)))["crps"]
    return result


def lockdown(case, seed, options):
    task = task_for(case, seed=seed, test_from=LOCKDOWN)
    goal, start = task.prepared(), task.split.test_start
    case = replace(case, origins=np.arange(start, len(case.panel.times) - case.horizon + 1, case.horizon))
    models = {"base": goal.model, "control": goal.variant(control=True).pursue().model, "guided": goal.pursue().model}
    return {name: totals(scores_of(model, cutter_for(task), case))["crps"] for name, model in models.items()}


def leave_one_out(data, seed, options, domain):
    """The paper's experiment, on the joint `timegrad`. Each list runs over the lengths of extra training."""
    given = {"backbone": "timegrad", "data": data, "holidays": "AU", "test_from": ELECTRICITY_TEST, "seed": seed}
    given |= {"holdout_domain": domain, "base_steps": options.base_steps}
    split = SeriesTask.read(SeriesSettings.parse(given), data).split
    scores = hold_out_one(split, [times * split.settings.steps for times in LENGTHS]).squeeze()
    result = {str(one.model.item()): one.values.tolist() for one in scores["crps"]}
    return result | {"kept": scores["kept"].sel(model="guided").values.tolist()}
