from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from invdiff.settings import Names, Settings


class PromptedSettings(Settings):
    backbone: str
    data: str | None
    attributes: Names = Field(default_factory=list)
    """Columns of true attribute labels. Only evaluation reads them."""
    base_steps: int | None = Field(None, ge=1, le=200_000)
    keep: Names = Field(default_factory=list)
    """Prompts whose mix of environments is a fact."""
    shares: dict[str, Annotated[float, Field(ge=0)]] | None = None
    """The mix to aim for, by environment. Unset, it is even."""

    @field_validator("shares", mode="before")
    @classmethod
    def _read_shares(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        pairs = [part.rpartition("=") for part in value.split(",")]
        shares = {name.strip(): share for name, _, share in pairs}
        if "" in shares or len(shares) < len(pairs):
            raise ValueError("write each environment once, as in water=0.7,land=0.3")
        return shares

    @model_validator(mode="after")
    def _refuse_unreachable_mix(self) -> Self:
        if (self.keep or self.shares) and self.recipe != "auto":
            raise ValueError("only the auto recipe takes keep or shares")
        if self.shares is not None and not any(self.shares.values()):
            raise ValueError("shares cannot all be 0")
        if self.shares and not self.environment_column:
            raise ValueError("shares need named environments: give a column, or an audit's environments.csv")
        return self

    @property
    def environment_file(self) -> str | None:
        name = self.environment_column
        return name if name and name.lower().endswith(".csv") else None

    @property
    def label_columns(self) -> list[str]:
        named = None if self.environment_file else self.environment_column
        return [*self.attributes, *([named] if named else [])]
