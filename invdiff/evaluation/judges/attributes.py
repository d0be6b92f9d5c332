"""A classifier of attributes: linear heads on a frozen network's features, and the folder that keeps them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import Field
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from invdiff.data.examples import Examples
from invdiff.errors import InvdiffError, reading
from invdiff.evaluation.figures import Metric, mix_metric
from invdiff.evaluation.judges.features import Extractor, load_extractor
from invdiff.runs.weights import save_weights
from invdiff.settings.judging import LARGEST_JUDGED
from invdiff.settings.options import Validated
from invdiff.settings.paths import StrPath

RECORD = "classifier.json"
HEADS = "classifier.safetensors"

log = logging.getLogger(__name__)


class Attribute(Validated):
    values: list[str] = Field(min_length=2)
    accuracy: float
    """On held-out images, with equal weight on each value and on each prompt within it."""
    held_out: int


class ClassifierRecord(Validated):
    format_version: Literal[1] = 1
    features: str
    side: int = Field(ge=8, le=LARGEST_JUDGED)
    attributes: dict[str, Attribute] = Field(min_length=1)


@dataclass(frozen=True)
class AttributeClassifier:
    """`weight` [values, D] and `bias` [values] hold the values of each attribute in turn."""

    record: ClassifierRecord
    extract: Extractor
    weight: Tensor
    bias: Tensor

    @classmethod
    def load(cls, folder: StrPath, features: str | None = None) -> AttributeClassifier:
        """`features` is where its network is, if that has moved."""
        folder, advice = Path(folder).expanduser(), "--classifier takes a folder that train-classifier wrote."
        with reading(folder / RECORD, advice) as path:
            record = ClassifierRecord.model_validate_json(path.read_bytes())
        with reading(folder / HEADS, advice) as path:
            heads, count = load_file(path), sum(len(one.values) for one in record.attributes.values())
            weight, bias = heads["weight"].float().view(count, -1), heads["bias"].float().view(count)
        extract = load_extractor(features or record.features, "--classifier-features")
        if extract(torch.zeros(1, 3, record.side, record.side)).shape[1] != weight.shape[1]:
            raise InvdiffError(f"The classifier in {folder} was trained on other features, those of {record.features}.")
        return cls(record, extract, weight, bias)

    def save(self, folder: Path) -> None:
        save_weights(folder / HEADS, {"weight": self.weight, "bias": self.bias})
        (folder / RECORD).write_text(self.record.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def rows(self) -> list[list[str]]:
        """How well it does, as a table of text with its header first."""
        rows = [["Attribute", "Values", "Held-out images", "Balanced accuracy"]]
        for name, one in self.record.attributes.items():
            rows.append([name, str(len(one.values)), str(one.held_out), f"{one.accuracy:.1%}"])
        return rows

    def warn_if_larger(self, side: int) -> None:
        if 2 * side <= self.record.side:
            log.warning(
                f"The classifier learnt from images of {self.record.side} pixels, and may misjudge samples of {side}. "
                f"Train it with --resolution {side}."
            )

    def see(self, images: Tensor) -> Tensor:
        """The number of each attribute's likeliest value: [B, attributes]."""
        resized = F.interpolate(images, self.record.side, mode="bilinear", antialias=True)
        logits = F.linear(self.extract(resized), self.weight, self.bias)
        heads = logits.split([len(one.values) for one in self.record.attributes.values()], dim=1)
        return torch.stack([head.argmax(1) for head in heads], dim=1)

    def score(self, seen: Sequence[Tensor], prompts: Sequence[Tensor], examples: Examples) -> dict[str, Metric]:
        metrics = {}
        for head, (name, one) in enumerate(self.record.attributes.items()):
            title = f"Bias in {name}, by a classifier that is {one.accuracy:.0%} accurate"
            values, named = [labels[:, head] for labels in seen], (name, [f"'{value}'" for value in one.values])
            metric = mix_metric(title, prompts, values, len(one.values), named=named)
            metrics[f"classifier_bias_{name}"] = metric.model_copy(update={"judge_accuracy": one.accuracy})
        return metrics
