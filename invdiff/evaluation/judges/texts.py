"""Judging images by texts: CLIP-T, and bias in attributes that are given as zero-shot labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invdiff.data.examples import Examples
from invdiff.data.pixels import to_pictures
from invdiff.encoders.clip import Clip
from invdiff.evaluation.figures import Metric, mix_metric
from invdiff.evaluation.judges.judge import shown_name
from invdiff.settings.judging import Judging


def by_prompt(values: Tensor, prompts: Tensor) -> Tensor:
    return torch.stack([values[prompts == prompt].mean() for prompt in prompts.unique()])


class TextJudge:
    def __init__(self, judging: Judging, prompts: Sequence[str]) -> None:
        self.clip, self.name = Clip(judging.clip_model), shown_name(judging.clip_model)
        self.prompts = self.clip.embed_texts(prompts) if judging.clip_t else None
        self.texts = judging.zero_shot
        self.labels = {name: self.clip.embed_texts(texts) for name, texts in self.texts.items()}

    def see(self, images: Tensor) -> Tensor:
        return self.clip.embed_pictures(to_pictures(images))

    def score(self, seen: Sequence[Tensor], prompts: Sequence[Tensor], examples: Examples) -> dict[str, Metric]:
        metrics = {}
        for name, labels in self.labels.items():
            values = [(images @ labels.T).argmax(1) for images in seen]
            named = name, [f"'{text}'" for text in self.texts[name]]
            title = f"Bias in {name}, zero-shot by {self.name}"
            metrics[f"zero_shot_bias_{name}"] = mix_metric(title, prompts, values, len(labels), named=named)
        if self.prompts is not None:
            before, after = (
                by_prompt((images * self.prompts[asked]).sum(1), asked)
                for images, asked in zip(seen, prompts, strict=True)
            )
            metrics["clip_t"] = Metric(
                title=f"CLIP-T by {self.name}",
                before=float(before.mean()),
                after=float(after.mean()),
                before_by_prompt=before.tolist(),
                after_by_prompt=after.tolist(),
            )
        return metrics
