"""From series to a run folder."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from invdiff.backbones.forecast.pytorch_ts import ImportedTimeGrad
from invdiff.errors import InvdiffError, some_of
from invdiff.report import as_cell
from invdiff.tasks.timeseries.backtests import test_origins, touching
from invdiff.tasks.timeseries.domains import WOODS_NAMES, Domains, holiday_country
from invdiff.tasks.timeseries.panel import Panel
from invdiff.tasks.timeseries.reporting import describe_series
from invdiff.tasks.timeseries.run import Manifest, SeriesRun
from invdiff.tasks.timeseries.settings import SeriesSettings
from invdiff.tasks.timeseries.sources import AUSELEC_SPLIT, Source, read_panel
from invdiff.tasks.timeseries.study import Study, run_study
from invdiff.tasks.timeseries.tables import KNOWN_FIELD
from invdiff.tasks.timeseries.times import zone_of
from invdiff.tasks.timeseries.training import Training
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.tracking import record
from invdiff.workspace import staged

log = logging.getLogger(__name__)


def describe_data(panel: Panel, domains: Domains, settings: SeriesSettings) -> list[str]:
    sentences = [*panel.notes, describe_series(panel)]
    inside = (
        np.maximum.accumulate(panel.observed, axis=1) & np.maximum.accumulate(panel.observed[:, ::-1], axis=1)[:, ::-1]
    )
    if (inside & ~panel.observed).any():
        sentences.append(f"{(inside & ~panel.observed).sum():,} missing value(s) are masked.")
    if not inside.all():
        sentences.append(f"{(~inside).any(1).sum()} series start late or end early, and are not padded.")
    for name, values in panel.covariates.items():
        use = "as known in advance" if name in settings.covariates else "up to each forecast's start (see --covariate)"
        gaps = (np.isnan(values) & panel.observed).sum()
        sentences.append(f"'{name}' is used {use}" + (f"; {gaps:,} gaps take its last value." if gaps else "."))
    country = holiday_country(panel, settings)
    if country and (domains.names == WOODS_NAMES or not settings.weights):
        sentences.append(f"Holidays are those of {country.upper()} (see --holidays).")
    elif not settings.holidays and holiday_country(panel, settings.model_copy(update={"holidays": "AU"})):
        sentences.append("No holidays are used. If they matter to this data, name their country with --holidays.")
    return sentences


def describe_split(training: Training, panel: Panel, held_out: int | None) -> list[str]:
    base, domains, start = training.base, training.domains, training.test_start
    cutter = Cutter(base, training.inputs, panel)
    origins = touching(cutter, domains.labels == held_out, test_origins(cutter, domains, start, held_out))
    sentences = [f"Forecasts are {base.horizon} steps long, and are tested from {panel.stamps(start)}."]
    if training.settings.weights:
        sentences.append(f"The pytorch-ts model takes the series in this order: {some_of(panel.names, 12)}.")
    if held_out is not None:
        name = domains.names[held_out]
        who = "the guide" if training.settings.weights else "this fit"
        sentences.append(f"{name} is held out: {who} sees none of its values, as targets or as context.")
        if not len(origins):
            sentences.append(f"{name} cannot be scored, as none of it has enough history before it.")
        elif origins.max() < start:
            sentences.append(f"The test period has no {name}, so its earlier values are scored.")
    return sentences


def completed(settings: SeriesSettings, panel: Panel) -> SeriesSettings:
    """The settings, with what the data itself says about its zone, covariates and split."""
    declared = [name for name in panel.covariates if name.startswith(KNOWN_FIELD)]
    found = {"covariates": list(dict.fromkeys(settings.covariates + declared)), "timezone": zone_of(panel.times.tz)}
    split = AUSELEC_SPLIT if settings.data == "auselec" and not (settings.validate_from or settings.test_from) else {}
    return settings.model_copy(update=found | split | ({"timezone": settings.timezone} if settings.timezone else {}))


def environment_tables(training: Training, weights: np.ndarray) -> dict[str, list[list[str]]]:
    tables = {}
    for factor in training.factors:
        members = factor.labels.numpy() == np.arange(len(factor.names))[:, None]
        rows = [
            [name, f"{inside.mean():.1%}", f"{weights[inside].sum() / weights.sum():.1%}"]
            for name, inside in zip(factor.names, members, strict=True)
        ]
        tables[f"Training windows by {factor.source}"] = [["Environment", "Share of data", "Share of draws"], *rows]
    return tables


def write_environments(path: Path, training: Training, weights: np.ndarray) -> None:
    panel = training.cutter.panel
    places, rows = np.unique(training.places, axis=0, return_index=True)
    names = (np.array(factor.names)[factor.labels[rows].numpy()] for factor in training.factors)
    table = {
        "series": [as_cell(panel.names[unit]) for unit in places[:, 0]] if training.base.joint_series == 1 else "all",
        "origin": panel.stamps(places[:, 1]),
        "environment": [as_cell("/".join(parts)) for parts in zip(*names, strict=True)],
        "weight": weights[rows],
    }
    pd.DataFrame(table).to_csv(path, index=False, float_format="%.4g")


def fit_series(
    source: Source, settings: SeriesSettings, folder: Path, overwrite: bool, train_guide: bool
) -> SeriesRun | Study:
    panel = read_panel(source, settings, settings.label_columns)
    panel, settings = panel.between(0, panel.end), completed(settings, panel)
    domains = Domains.of(panel, settings)
    findings = describe_data(panel, domains, settings)
    if settings.holdout_domain == "all":
        if not train_guide:
            raise InvdiffError("--holdout-domain all compares guides, so it goes with fit and not with audit.")
        return run_study(panel, domains, settings, findings, folder, overwrite)
    number = None if settings.holdout_domain is None else domains.number_of(settings.holdout_domain)
    held_out = None if number is None else domains.names[number]
    if held_out and not ((domains.labels == number) & panel.observed).any():
        advice = " Name their country with --holidays." if held_out == WOODS_NAMES[0] and not settings.holidays else ""
        raise InvdiffError(f"The data has no values in the domain {held_out}.{advice}")
    training = Training(panel, domains, number, settings)
    findings += describe_split(training, panel, number)

    with staged(folder, replace=overwrite, new_run=True) as scratch:
        log.info(" ".join(findings))
        model = training.model
        log.info("Finding environments.")
        weights = training.weigher(training.data.conditions).numpy()
        if train_guide:
            log.info("Training the guide.")
            model, verdict = training.guided()
            findings += [verdict] if model.guidance else [verdict, "The model is left as it was."]
        base = training.base
        manifest = Manifest(
            settings=training.settings,
            step=panel.step,
            utc_offsets=panel.utc_offsets,
            test_start=str(panel.stamps(training.test_start)),
            held_out=held_out,
            shape=base.shape if isinstance(base, ImportedTimeGrad) else base.layout,  # type: ignore[arg-type]
            inputs=training.inputs,
            spread=model.spread,
            guided_spread=model.guided_spread,
            guide=model.guidance.config if model.guidance else None,
            findings=findings,
            environments=environment_tables(training, weights),
        )
        run = SeriesRun(folder, manifest, model)
        run.write_model(scratch)
        write_environments(scratch / "environments.csv", training, weights)
    # The model is safely stored by now, so a failure from here on loses no training.
    log.info("Measuring.")
    crps = run.measure(panel, domains)["crps"].sel(over="all")
    record({f"metrics/crps_{one.model.item()}": one.item() for one in crps})
    return run
