"""From an image folder to a run folder."""

import logging
from pathlib import Path

from invdiff.backbones import mini
from invdiff.environments import Environments, find_environments
from invdiff.findings import cell_rows, describe, environment_table
from invdiff.method import base_sampler, debias, pretrain
from invdiff.report import FORMULA_STARTS, as_cell
from invdiff.run_folder import RUN_FILES, staged
from invdiff.tasks.image.grids import environment_grid, sample_grid
from invdiff.tasks.image.image_set import ImageSet, read_image_set
from invdiff.tasks.image.run import PICTURES, FactorRecord, ImageRun, Manifest
from invdiff.tasks.image.settings import ImageSettings

log = logging.getLogger(__name__)


def write_environments(path: Path, images: ImageSet, environments: Environments) -> None:
    table = environment_table(environments, images.data.prompts)
    table["environment"] = table["environment"].map(as_cell)
    # With ./ in front, a file name is no formula and still names its file.
    table.insert(
        0, "file_name", [f"./{name}" if name.startswith(FORMULA_STARTS) else name for name in images.file_names]
    )
    table.to_csv(path, index=False, float_format="%.4g")


def fit_images(settings: ImageSettings, folder: Path, overwrite: bool, train_guide: bool) -> ImageRun:
    column = settings.environment_column
    images = read_image_set(settings, [*settings.attributes, *([column] if column else [])])
    data, side = images.data, images.data.samples.shape[-1]

    with staged(folder, replace=overwrite, outdated=RUN_FILES) as scratch:
        log.info(f"Training mini on {len(data):,} images under {len(images.prompts)} prompts, at {side}×{side}.")
        base = mini.untrained(side, len(images.prompts), settings.seed)
        pretrain(base, data, settings.base_steps or mini.default_training_steps(side), settings.seed)

        log.info("Finding environments.")
        environments = find_environments(base, data, settings, images.columns[column] if column else None)
        findings = describe(environments, data.prompts, images.prompts)
        sampler = base_sampler(base, data, settings)
        if train_guide and not environments.objection:
            log.info("Training the guide.")
            outcome = debias(base, data, environments, settings)
            sampler = outcome.sampler
            findings.append(outcome.refusal or f"A guide was trained by the {settings.recipe} recipe.")
        if train_guide and sampler.guidance is None:
            findings.append("The model is left as it was.")

        factors = environments.factors
        manifest = Manifest(
            settings=settings,
            side=side,
            prompts=images.prompts,
            data_fingerprint=images.fingerprint(),
            findings=findings,
            shortcut_found=environments.objection is None if settings.recipe == "auto" else None,
            factors=[
                FactorRecord(source=one.source, names=one.names, cells=cell_rows(one, data.prompts, images.prompts))
                for one in factors
            ],
            guide=sampler.guidance.config if sampler.guidance else None,
        )
        run = ImageRun(folder, manifest, sampler, factors)
        run.write_model(scratch)
        write_environments(scratch / "environments.csv", images, environments)
        sample_grid(sampler, images.prompts, settings.seed).save(scratch / PICTURES["Samples"])
        environment_grid(data, factors).save(scratch / PICTURES["Environments"])
    # The model is safely stored by now, so a failure from here on loses no training.
    log.info("Measuring.")
    run.measure(images)
    return run
