"""What the tasks whose samples answer prompts share: images and tables."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from invdiff.errors import InvdiffError, some_of
from invdiff.settings.commands import DataSettings, FitSettings
from invdiff.settings.method import BALANCE, MOST_ENVIRONMENTS, in_words, is_in_words
from invdiff.settings.options import Converted, Flag, OneOrMore, option
from invdiff.settings.paths import is_file

Attributes = Annotated[
    OneOrMore,
    Flag("True labels to measure bias in, never used to fit.", "Measuring", "COLUMN", "--attribute", repeatable=True),
]
CaptionColumn = Annotated[str | None, Flag("The prompts. Default: text, caption or prompt.", "Reading", "COLUMN")]


class AimSettings(DataSettings):
    """The data, and what the user says of its environments."""

    attributes: Attributes = option([])
    keep: Annotated[OneOrMore, Flag("A prompt whose mix is a fact.", BALANCE, "PROMPT", repeatable=True)] = option([])
    shares: Annotated[
        Converted[str | Mapping[str, float] | None, dict[str, Annotated[float, Field(ge=0)]] | None],
        Flag("The mix to aim for. Default: even.", BALANCE, "NAME=SHARE,..."),
    ] = option(None)
    caption_column: CaptionColumn = None

    @field_validator("shares", mode="before")
    @classmethod
    def _read_shares(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        pairs = [part.rpartition("=") for part in value.split(",")]
        shares = {" ".join(name.split()): share for name, _, share in pairs}
        if "" in shares or len(shares) < len(pairs):
            raise ValueError("write each environment once, as in water=0.7,land=0.3")
        return shares

    @model_validator(mode="after")
    def _refuse_unreachable_mix(self) -> Self:
        if self.shares is not None and not any(self.shares.values()):
            raise ValueError("shares cannot all be 0")
        if self.shares and len(self.named_environments) != 1:
            raise ValueError("shares need one set of named environments: words, a column, or an environments.csv")
        for text in self.worded_environments:
            self.wanted_of(in_words(text)[1])
        return self

    def wanted_of(self, names: list[str]) -> list[float] | None:
        if not self.shares:
            return None
        if set(self.shares) != set(names):
            raise InvdiffError(f"--shares must name exactly these environments: {some_of(names, MOST_ENVIRONMENTS)}.")
        return [self.shares[name] / sum(self.shares.values()) for name in names]

    @property
    def worded_environments(self) -> list[str]:
        return list(filter(is_in_words, self.named_environments))

    @property
    def labelled_environments(self) -> list[str]:
        """Columns and files."""
        return [name for name in self.named_environments if not is_in_words(name)]

    @property
    def label_columns(self) -> list[str]:
        return [*self.attributes, *(name for name in self.labelled_environments if not is_file(name))]


class PromptedSettings(AimSettings, FitSettings):
    @model_validator(mode="after")
    def _refuse_mix_without_auto(self) -> Self:
        if (self.keep or self.shares) and not self.rules.balances:
            raise ValueError("only the auto recipe takes keep or shares")
        return self
