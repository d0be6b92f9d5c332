"""The method's settings, and what each recipe makes of those left unset."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from invdiff.errors import InvdiffError

MOST_ENVIRONMENTS = 64
# One name may stand for a list of one.
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Validated(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Validate `values`, and put the first fault in one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "extra_forbidden":
                raise InvdiffError(f"{fault['loc'][0]} is not an option of this task.") from None
            subject = f"{fault['loc'][0]}: " if fault["loc"] else ""
            raise InvdiffError(f"{subject}{fault['msg'].removeprefix('Value error, ')}.") from None


def in_words(text: str) -> tuple[str, list[str]]:
    """The name and the values of an attribute such as "setting=on land|on water"."""
    name, _, values = text.partition("=")
    return " ".join(name.split()), [" ".join(value.split()) for value in values.split("|")]


def is_file(text: object) -> bool:
    return str(text).lower().endswith(".csv")


def is_in_words(text: str) -> bool:
    return bool({"=", "|"} & set(text)) and not is_file(text)


class GroupingSettings(Validated):
    environments: int | str | list[str] = "auto"
    """`auto`, a count, or what the task reads: columns, a file, or attributes in words."""
    seed: int = Field(0, ge=0, lt=2**32)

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
    recipe: Literal["auto", "paper", "released"] = "auto"
    steps: int = Field(600, ge=1, le=200_000)
    delta: float | None = Field(None, gt=0)
    """Δ. Unset, `auto` calibrates it, `paper` takes 1 and `released` 0.5."""
    penalty: float | None = Field(None, ge=0)
    """λ. Unset, it is 0 for `auto` and 1 for the others."""
    dispersion: float = Field(1.0, ge=0)
    """ω, for the groupers of `paper` and `released`."""
    guide_size: float | None = Field(None, gt=0, le=4)
    """G's width against the base's. Unset, `paper` takes 0.5 and the others start G from a copy of the base."""
    lora_rank: int | None = Field(None, ge=1, le=256)
    """Train G as a LoRA on the base, for backbones that have one."""
    full: bool = False
    """Fine-tune a copy of the whole model and sample from it alone: the paper's Full variants."""
    guidance_scale: float = Field(1.0, ge=0, le=30)

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        if self.full and (self.guide_size or self.delta):
            raise ValueError("full trains the whole model, so it takes neither guide_size nor delta")
        if self.lora_rank and (self.full or self.guide_size or self.recipe != "auto"):
            raise ValueError("a LoRA is a guide for the auto recipe, and takes neither full nor guide_size")
        if self.recipe == "released" and self.guide_size:
            raise ValueError("the released recipe's guide is a copy of the base, so it takes no guide_size")
        if self.recipe != "auto" and len(self.named_environments) > 1:
            raise ValueError("only the auto recipe takes several sets of environments")
        return self

    @property
    def training_delta(self) -> float:
        return self.delta or (0.5 if self.recipe == "released" and not self.full else 1.0)

    @property
    def training_penalty(self) -> float:
        return float(self.recipe != "auto") if self.penalty is None else self.penalty

    @property
    def training_guide_size(self) -> float | None:
        return self.guide_size or (0.5 if self.recipe == "paper" and not self.full else None)
