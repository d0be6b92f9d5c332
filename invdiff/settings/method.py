"""The method's settings, and what each recipe makes of those left unset."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from invdiff.settings.options import Converted, Flag, Seed, Validated, from_user, option
from invdiff.settings.paths import StrPath, absolute, is_file
from invdiff.settings.recipes import RECIPES, Recipe

MOST_ENVIRONMENTS = 64
# The paper's sizes of G for Stable Diffusion 1.4, as shares of its width.
GUIDE_SIZES = {"15M": 0.125, "56M": 0.25, "220M": 0.5, "551M": 0.75, "860M": 1.0}
# Headings in --help.
BALANCE, TRAINING, PRETRAINED = "What to balance", "Training", "Pretrained models"

Steps = Annotated[int, Field(ge=1, le=200_000)]


def named_size(size: object) -> object:
    if not (isinstance(size, str) and size.upper().endswith("M")):
        return size
    if size.upper() not in GUIDE_SIZES:
        raise ValueError(f"the named sizes are {', '.join(GUIDE_SIZES)}")
    return GUIDE_SIZES[size.upper()]


def with_absolute_files(given: object) -> object:
    entries = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [absolute(one) if is_file(one) else str(one) for one in entries]


def in_words(text: str) -> tuple[str, list[str]]:
    """The name and the values of an attribute such as "setting=on land|on water"."""
    name, _, values = text.partition("=")
    return " ".join(name.split()), [" ".join(value.split()) for value in values.split("|")]


def is_in_words(text: str) -> bool:
    return bool({"=", "|"} & set(text)) and not is_file(text)


class GroupingSettings(Validated):
    environments: Annotated[
        Converted[int | StrPath | Sequence[int | StrPath], int | str | list[str]],
        from_user(with_absolute_files),
        Flag(
            'Infer them, read them, or name them: "setting=on land|on water".',
            BALANCE,
            "auto|COUNT|COLUMN|FILE.csv|WORDS",
            repeatable=True,
        ),
    ] = option("auto")
    seed: Seed = 0

    @field_validator("environments")
    @classmethod
    def _read_environments(cls, value: int | str | list[str]) -> int | str | list[str]:
        if isinstance(value, list) and len(value) < 2:
            value = value[0] if value else "auto"
        if isinstance(value, int) or (isinstance(value, str) and value.removeprefix("-").isdecimal()):
            if not 2 <= int(value) <= MOST_ENVIRONMENTS:
                raise ValueError(f"a count must be from 2 to {MOST_ENVIRONMENTS}")
            return int(value)
        texts = [value] if isinstance(value, str) else value
        if len(texts) > 1 and any(text == "auto" or text.isdecimal() for text in texts):
            raise ValueError("auto or a count cannot go with other environments")
        for text in filter(is_in_words, texts):
            name, values = in_words(text)
            if not name or "|" in name or "" in values or not 2 <= len(values) <= MOST_ENVIRONMENTS:
                raise ValueError(f'{text!r} needs a name and two or more values, as in "setting=on land|on water"')
            if len({one.lower() for one in values}) < len(values):
                raise ValueError(f"{text!r} gives a value twice")
        if len({in_words(text)[0].lower() for text in texts}) < len(texts):
            raise ValueError("each attribute can be given only once")
        return value

    @property
    def environment_count(self) -> int | None:
        return self.environments if isinstance(self.environments, int) else None

    @property
    def named_environments(self) -> list[str]:
        if isinstance(self.environments, int) or self.environments == "auto":
            return []
        return [self.environments] if isinstance(self.environments, str) else self.environments


class Settings(GroupingSettings):
    recipe: Annotated[
        Literal["auto", "paper", "released"], Flag("invdiff's method, or the paper's.", TRAINING, "auto|paper|released")
    ] = "auto"
    steps: Annotated[Steps, Flag("Training steps for the guide. Default: by task.", TRAINING)] = 600
    delta: Annotated[float | None, Field(gt=0), Flag("Δ, the guide's strength. Default: by recipe.", TRAINING)] = None
    penalty: Annotated[float | None, Field(ge=0), Flag("λ, the variance penalty. Default: by recipe.", TRAINING)] = None
    dispersion: Annotated[float, Field(ge=0), Flag("ω, for the paper's groupers.", TRAINING)] = 1.0
    guide_size: Annotated[
        Converted[float | str | None, Annotated[float | None, Field(gt=0, le=4), from_user(named_size)]],
        Flag("The guide's width against the base's, or 15M, 56M, 220M, 551M or 860M.", TRAINING, "SIZE"),
    ] = option(None)
    lora_rank: Annotated[int | None, Field(ge=1, le=256), Flag("Train one LoRA throughout the model.", PRETRAINED)] = (
        None
    )
    full: Annotated[bool, Flag("Fine-tune a copy of the whole model, and sample from it alone.", TRAINING)] = False
    guidance_scale: Annotated[
        float,
        Field(ge=0, le=30),
        Flag("The classifier-free scale that you will sample with. Default: the model's.", TRAINING),
    ] = 1.0

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        if self.full and (self.guide_size or self.delta):
            raise ValueError("full trains the whole model, so it takes neither guide_size nor delta")
        if self.lora_rank and (self.full or self.guide_size or not self.rules.balances):
            raise ValueError("a LoRA is a guide for the auto recipe, and takes neither full nor guide_size")
        if self.guide_size and not self.rules.takes_guide_size:
            raise ValueError(f"the {self.recipe} recipe's guide is a copy of the base, so it takes no guide_size")
        if len(self.named_environments) > 1 and not self.rules.balances:
            raise ValueError("only the auto recipe takes several sets of environments")
        return self

    @property
    def rules(self) -> Recipe:
        return RECIPES[self.recipe]

    @property
    def training_delta(self) -> float:
        return self.delta or (1.0 if self.full else self.rules.delta)

    @property
    def training_penalty(self) -> float:
        return self.rules.penalty if self.penalty is None else self.penalty

    @property
    def training_guide_size(self) -> float | None:
        return None if self.full else self.guide_size or self.rules.guide_size

    @property
    def learns_condition(self) -> bool:
        """Whether the guide to train is a learnt condition."""
        return False

    @property
    def tunes_delta(self) -> bool:
        return self.rules.balances and self.delta is None and not self.full
