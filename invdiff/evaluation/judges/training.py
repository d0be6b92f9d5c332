"""From a labelled image folder to a saved classifier of its attributes."""

import logging
import os
import warnings
from collections.abc import Sequence

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import hold_out
from invdiff.data.examples import SAMPLES_PER_VALUE, are_classes, label_columns, numbered
from invdiff.data.pixels import check_images, image_batches
from invdiff.data.shares import even_weights
from invdiff.encoders.embedding import FULL_SIDE
from invdiff.engine.storage import collect
from invdiff.evaluation.judges.attributes import Attribute, AttributeClassifier, ClassifierRecord
from invdiff.evaluation.judges.features import load_extractor
from invdiff.readers.images.files import usual_side
from invdiff.readers.images.layouts import list_images
from invdiff.readers.images.listing import Listing
from invdiff.readers.metadata import CAPTION_COLUMNS
from invdiff.runs.overlaps import check_apart
from invdiff.runs.workspace import new_folder
from invdiff.settings.judging import ClassifierSettings

HELD_OUT_SHARE = 1 / SAMPLES_PER_VALUE
INVERSE_PENALTY = 0.1
LEAST_ACCURACY = 0.8

log = logging.getLogger(__name__)


def prompt_numbers(listing: Listing, column: str | None) -> Tensor:
    """All 0 where there are no captions, or too varied ones."""
    captions = listing.captions(column) if column or set(CAPTION_COLUMNS) & set(listing.table) else [""]
    if len(set(captions)) > 1 and are_classes(captions):
        return numbered(captions)[1]
    return torch.zeros(len(listing.table), dtype=torch.long)


def fair_weights(values: Tensor, prompts: Tensor) -> Tensor:
    """Even over values, and over prompts within each, or a judge could tell the attribute from the subject."""
    return even_weights(values, prompts[:, None])


def choose_rows(labels: Sequence[Tensor], prompts: Tensor, most: int, seed: int) -> Tensor:
    """About `most` rows, favouring rare labels, and always enough of each value to hold some out."""
    weights = torch.stack([fair_weights(values, prompts) for values in labels]).sum(0)
    order = torch.multinomial(weights, len(weights), generator=torch.Generator().manual_seed(seed))
    least = [order[values[order] == value][:SAMPLES_PER_VALUE] for values in labels for value in values.unique()]
    return torch.cat([order[:most], *least]).unique()


def fit_head(features: Tensor, values: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
    """The weight [values, D] and bias [values] of a logistic regression, with its standardising folded in."""
    mean, spread = features.mean(0), features.std(0)
    # A feature that hardly varies in real images must not be free to decide about generated ones.
    spread = spread + 0.1 * spread.mean() + 1e-6
    regression = LogisticRegression(C=INVERSE_PENALTY, max_iter=300)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = fair_weights(values, prompts) * len(values)
        regression.fit(((features - mean) / spread).numpy(), values.numpy(), weights.numpy())
    weight = torch.from_numpy(regression.coef_).float() / spread
    bias = torch.from_numpy(regression.intercept_).float() - weight @ mean
    # For two values it gives one row, the odds of the second.
    return (F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0))) if len(bias) == 1 else (weight, bias)


def fit_attribute(
    names: list[str], features: Tensor, values: Tensor, prompts: Tensor, seed: int
) -> tuple[Attribute, Tensor, Tensor]:
    held = hold_out(values, seed, HELD_OUT_SHARE)
    head = fit_head(features[~held], values[~held], prompts[~held])
    right = F.linear(features[held], *head).argmax(1) == values[held]
    accuracy = float(fair_weights(values[held], prompts[held]) @ right.float())
    return Attribute(values=names, accuracy=round(accuracy, 4), held_out=len(right)), *head


def fit_classifier(settings: ClassifierSettings) -> AttributeClassifier:
    listing = list_images(settings.data.expanduser(), captioned=False)
    labels = {name: numbered(listing.column(name)) for name in label_columns(listing, settings.attributes)}
    prompts, everything = prompt_numbers(listing, settings.caption_column), listing.paths
    rows = choose_rows([values for _, values in labels.values()], prompts, settings.num, settings.seed)
    if len(rows) < len(everything):
        log.warning(f"Using {len(rows):,} of the {len(everything):,} images, rare labels first. --num changes that.")
    paths = [everything[row] for row in rows]
    extract, side = load_extractor(settings.features, "--features"), settings.resolution or usual_side(paths, FULL_SIDE)
    check_images(paths)
    (features,) = collect(([extract(batch)] for batch in image_batches(paths, side, "Describing images")), len(paths))
    attributes, weights, biases = zip(
        *(
            fit_attribute(names, features, values[rows], prompts[rows], settings.seed)
            for names, values in labels.values()
        ),
        strict=True,
    )
    record = ClassifierRecord(
        features=settings.features, side=side, attributes=dict(zip(labels, attributes, strict=True))
    )
    return AttributeClassifier(record, extract, torch.cat(weights), torch.cat(biases))


def save_classifier(settings: ClassifierSettings) -> AttributeClassifier:
    check_apart(settings.out, [settings.data, *filter(os.path.isabs, [settings.features])])
    with new_folder(settings.out, ("train-classifier", settings)) as (scratch, _):
        classifier = fit_classifier(settings)
        classifier.save(scratch)
    for name, attribute in classifier.record.attributes.items():
        if attribute.accuracy < LEAST_ACCURACY:
            log.warning(
                f"The classifier of '{name}' is only {attribute.accuracy:.0%} accurate, and its mistakes can make a "
                "biased model look fair. Try more images or other --features."
            )
    return classifier
