"""The paper's biased subsets, drawn from the user's own download."""

import logging
from dataclasses import dataclass, replace

import pandas as pd

from invdiff.errors import InvdiffError
from invdiff.tasks.image.listing import Listing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preset:
    """A group is a pair of values of `subject` and `attribute`. Each takes its ratio times `unit` images."""

    subject: str
    attribute: str
    ratios: dict[str, int] | None = None
    unit: int = 0


RACES = ("White", "Asian", "Indian", "Black")
FACES = [f"{gender}, {race}" for gender in ("female", "male") for race in RACES]
PRESETS = {
    "waterbirds": Preset("bird", "place"),
    "celeba": Preset("blond_hair", "male", {"yes, yes": 1, "yes, no": 2, "no, yes": 2, "no, no": 1}, 1387),
    "fairface": Preset("gender", "race", dict(zip(FACES, (3, 2, 1, 1, 1, 1, 2, 3), strict=True)), 1500),
}


def subset(listing: Listing, name: str) -> Listing:
    """It adds the column `group`. The draw is always the same, so that seeds and recipes share their data."""
    preset = PRESETS[name]
    pairs = zip(listing.column(preset.subject), listing.column(preset.attribute), strict=True)
    table = listing.table.assign(group=[", ".join(pair) for pair in pairs])
    if preset.ratios:
        groups = {group: table[table["group"] == group] for group in preset.ratios}
        unit = min(preset.unit, *(len(groups[group]) // ratio for group, ratio in preset.ratios.items()))
        if unit == 0:
            raise InvdiffError(f"{listing.origin} lacks some of the groups of {name}: {'; '.join(groups)}.")
        if unit < preset.unit:
            log.warning(f"{listing.origin} fills the paper's ratios with {unit} images a share, not {preset.unit}.")
        table = pd.concat(groups[group].sample(unit * ratio, random_state=0) for group, ratio in preset.ratios.items())
    return replace(listing, table=table.sort_values("file_name"))
