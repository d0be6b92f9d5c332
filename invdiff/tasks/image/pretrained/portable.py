"""A guide for tools that have no invdiff: a prompt or a stock LoRA for each environment, and how often to use it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import torch

from invdiff.backbones.pretrained.guides import AdapterGuide, WordsGuide
from invdiff.denoiser import Guide
from invdiff.method.guidance import LEFT_ALONE, Guidance, Shares
from invdiff.method.wordings import SUBJECT
from invdiff.runs.folder import GUIDE_FILE, WILDCARD_FILE

# Wildcards pick evenly, so an uneven mix is written as this many choices with repeats.
CHOICES = 20
Loras = Mapping[tuple[int, ...], str]


def write_loras(guidance: Guidance, folder: Path) -> Loras:
    """Write a file for each environment, or each combination of the factors', and give their names.

    A guide that is no LoRA has none. Δ becomes the LoRA's scale, which is exact only where it is 1.
    """
    config, names = guidance.config, {}
    if isinstance(guidance.guide, AdapterGuide):
        asked = (
            [one for one, share in enumerate(config.target(count)) if share] for count in config.environment_counts
        )
        for environments in product(*asked):
            names[environments] = name = f"environment-{'-'.join(map(str, environments))}.safetensors"
            guidance.guide.export(folder / name, config.codes(torch.tensor([environments]))[0], config.delta)
    return names


def options_for(
    prompt: str, shares: Shares, guide: Guide, loras: Loras, names: Sequence[Sequence[str]]
) -> list[dict[str, Any]]:
    options = []
    for choice in product(*(enumerate(one) if one else [(LEFT_ALONE, 1.0)] for one in shares)):
        environments, parts = zip(*choice, strict=True)
        option = {
            "share": round(prod(parts), 4),
            "environment": [factor[one] for factor, one in zip(names, environments, strict=True) if one != LEFT_ALONE],
            "prompt": guide.reworded(prompt, environments) if isinstance(guide, WordsGuide) else prompt,
            "lora": loras.get(environments),
        }
        options += [option] if option["share"] else []
    return options


def as_wildcard(options: Sequence[Mapping[str, Any]]) -> str:
    """`{one|other}`, as ComfyUI and Dynamic Prompts read it."""
    texts = [re.sub(r"([{}|\\])", r"\\\1", one["prompt"]) for one in options]
    if len({one["share"] for one in options}) > 1:
        texts = [text for text, one in zip(texts, options, strict=True) for _ in range(round(CHOICES * one["share"]))]
    return texts[0] if len(texts) == 1 else f"{{{'|'.join(texts)}}}"


def write_portable(
    folder: Path,
    guidance: Guidance,
    prompts: Sequence[str],
    names: Sequence[Sequence[str]],
    shares_for: Callable[[str | None], Shares],
) -> list[str]:
    """Give the files written. A guide that is a network of its own has none."""
    config, loras = guidance.config, write_loras(guidance, folder)
    if not (loras or config.wordings):
        return []
    fitted = {prompt: options_for(prompt, shares_for(prompt), guidance.guide, loras, names) for prompt in prompts}
    others = options_for(SUBJECT, shares_for(None), guidance.guide, loras, names)
    contents = json.dumps({"prompts": fitted, "other_prompts": others}, indent=2, ensure_ascii=False)
    (folder / GUIDE_FILE).write_text(contents + "\n", encoding="utf-8")
    if loras:
        return [GUIDE_FILE, *loras.values()]
    (folder / WILDCARD_FILE).write_text("".join(f"{as_wildcard(one)}\n" for one in fitted.values()), encoding="utf-8")
    return [GUIDE_FILE, WILDCARD_FILE]
