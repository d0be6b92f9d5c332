"""The commands that make a run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .display import show_run
from .options import (
    Attributes,
    DateOrder,
    Decimal,
    Ignore,
    Json,
    Out,
    Overwrite,
    Seed,
    SeriesColumn,
    Target,
    TimeColumn,
    Timezone,
    given,
    read_config,
)


def demo(
    context: typer.Context, out: Out = None, seed: Seed = None, overwrite: Overwrite = False, json: Json = False
) -> None:
    """Plant a background shortcut in MNIST, train a model on it, and debias that model."""
    import invdiff

    show_run(invdiff.demo(**given(context)), json)


def fit_or_audit(
    context: typer.Context,
    folder: Annotated[str | None, Argument(metavar="[FOLDER]", help="The same as --data.")] = None,
    task: Annotated[str | None, Option(metavar="image|timeseries|table")] = None,
    backbone: Annotated[
        str | None,
        Option(help="Images: sd14, a hub id, a folder or mini. Series: timegrad, horizon or pytorch-ts. Or a plug-in."),
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings, which these options override.")] = None,
    data: Annotated[
        str | None,
        Option(
            metavar="PATH", help="An image folder, or a table. Series: a file or auselec; default: a built-in sample."
        ),
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    json: Json = False,
    log_with: Annotated[list[str] | None, Option(metavar="TRACKER", help="Such as tensorboard. Repeatable.")] = None,
    seed: Seed = None,
    recipe: Annotated[str | None, Option(metavar="auto|paper|released", help="Default: auto.")] = None,
    environments: Annotated[
        list[str] | None,
        Option(
            metavar="auto|COUNT|COLUMN|FILE.csv|WORDS",
            help='Infer them (the default), read them, or name them: "setting=on land|on water". Repeatable.',
        ),
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="MODEL|none", help="Images: the CLIP or SigLIP that names things. Default: SigLIP.")
    ] = None,
    catalogue: Annotated[
        str | None, Option(metavar="FILE.toml|none", help="Images: further attributes to look for, or none at all.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="PROMPT", help="A prompt whose mix is a fact. Repeatable.")
    ] = None,
    shares: Annotated[str | None, Option(metavar="NAME=SHARE,...", help="The mix to aim for. Default: even.")] = None,
    steps: Annotated[int | None, Option(help="Training steps for the guide. Default: by task.")] = None,
    guidance_scale: Annotated[
        float | None, Option(help="The classifier-free scale that you will sample with. Default: the model's.")
    ] = None,
    attributes: Attributes = None,
    caption_column: Annotated[str | None, Option(help="The prompts. Default: text, caption or prompt.")] = None,
    resolution: Annotated[
        int | None, Option(help="Images. Default: the model's own; for mini, the images' own up to 32.")
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="waterbirds|celeba|fairface", help="The paper's subset of --data.")
    ] = None,
    embedding: Annotated[
        str | None, Option(metavar="dinov2|none|MODEL", help="A view for photos. Default: none for mini.")
    ] = None,
    prompts: Annotated[
        Path | None, Option(metavar="FILE", help="Pretrained: prompts to generate the data from.")
    ] = None,
    num: Annotated[int | None, Option(help="Pretrained: images to generate for each of --prompts.")] = None,
    lora_rank: Annotated[int | None, Option(help="Pretrained: train the guide as a LoRA, and export it.")] = None,
    batch_size: Annotated[int | None, Option(help="Pretrained: samples in a training step.")] = None,
    micro_batch: Annotated[int | None, Option(help="Pretrained: samples in memory at once.")] = None,
    sampling_steps: Annotated[int | None, Option(help="Pretrained: DDIM steps. Default: 20.")] = None,
    trial_samples: Annotated[int | None, Option(help="Pretrained: samples for each look of calibration.")] = None,
    base_steps: Annotated[
        int | None, Option(help="Training steps for the base. Default: by the data; none if it is trained.")
    ] = None,
    delta: Annotated[float | None, Option(help="Delta, the guide's strength. Default: by recipe.")] = None,
    penalty: Annotated[float | None, Option(help="Lambda, the variance penalty. Default: by recipe.")] = None,
    dispersion: Annotated[float | None, Option(help="Omega, for the paper's groupers. Default: 1.")] = None,
    guide_size: Annotated[
        str | None, Option(help="G's width against the base's, or 15M, 56M, 220M, 551M or 860M. Default: by recipe.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Fine-tune a copy of the whole model.")] = False,
    horizon: Annotated[
        int | None, Option(help="Series: steps to forecast. Default: one season, such as a day.")
    ] = None,
    holdout_domain: Annotated[
        str | None,
        Option(metavar="NUMBER|NAME|all", help="Series: a domain not to train on. 0 is holidays, 3 is March."),
    ] = None,
    domain_column: Annotated[str | None, Option(metavar="COLUMN", help="Series: your own domains.")] = None,
    holidays: Annotated[str | None, Option(metavar="COUNTRY|none", help="Series: whose holidays count.")] = None,
    covariates: Annotated[
        list[str] | None, Option("--covariate", metavar="COLUMN", help="Series: known in advance. Repeatable.")
    ] = None,
    test_from: Annotated[str | None, Option(metavar="TIME", help="Series: where the test period starts.")] = None,
    validate_from: Annotated[str | None, Option(metavar="TIME", help="Series: where validation starts.")] = None,
    weights: Annotated[Path | None, Option(metavar="FOLDER", help="Series: a saved pytorch-ts predictor.")] = None,
    time_column: TimeColumn = None,
    series_column: SeriesColumn = None,
    target: Target = None,
    ignore: Ignore = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
) -> None:
    import invdiff

    options = (read_config(config, context) if config else {}) | given(context)
    options.pop("config", None)
    if options.pop("folder", None):
        if context.params["data"]:
            context.fail("Give the data once: as FOLDER, or with --data.")
        options["data"] = folder
    for name in () if context.info_name == "audit" else ("task", "backbone"):
        if name not in options:
            context.fail(f"Missing option '--{name}'.")
    command = invdiff.audit if context.info_name == "audit" else invdiff.fit
    show_run(command(**options), json)
