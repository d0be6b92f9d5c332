"""The paper's biased subsets, drawn from the user's own download."""

import logging
from dataclasses import dataclass, replace

import pandas as pd

from invdiff.errors import InvdiffError
from invdiff.readers.images.listing import Listing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preset:
    """A group is a pair of values of `subject` and `attribute`. Each takes its ratio times `unit` images."""

    subject: str
    attribute: str
    ratios: dict[str, int] | None = None
    unit: int = 0

    def fits(self, listing: Listing) -> bool:
        return {self.subject, self.attribute} <= set(listing.table)


RACES = ("White", "Asian", "Indian", "Black")
FACES = [f"{gender}, {race}" for gender in ("female", "male") for race in RACES]
PRESETS = {
    "waterbirds": Preset("bird", "place"),
    "celeba": Preset("blond_hair", "male", {"yes, yes": 1, "yes, no": 2, "no, yes": 2, "no, no": 1}, 1387),
    "fairface": Preset("gender", "race", dict(zip(FACES, (3, 2, 1, 1, 1, 1, 2, 3), strict=True)), 1500),
}


def draw_groups(listing: Listing, preset: Preset) -> Listing:
    """It adds the column `group`. The draw is always the same, so that seeds and recipes share their data."""
    pairs = zip(listing.column(preset.subject), listing.column(preset.attribute), strict=True)
    table = listing.table.assign(group=[", ".join(pair) for pair in pairs])
    if preset.ratios:
        groups = {group: table[table["group"] == group] for group in preset.ratios}
        if short := [group for group, ratio in preset.ratios.items() if len(groups[group]) < ratio]:
            raise InvdiffError(
                f"{listing.origin} has too few images of these groups ({preset.subject}, {preset.attribute}): "
                f"{'; '.join(short)}."
            )
        unit = min(preset.unit, *(len(groups[group]) // ratio for group, ratio in preset.ratios.items()))
        table = pd.concat(groups[group].sample(unit * ratio, random_state=0) for group, ratio in preset.ratios.items())
    return replace(listing, table=table.sort_values("file_name"))


def subset(listing: Listing, name: str) -> Listing:
    preset = PRESETS[name]
    if not preset.fits(listing):
        raise InvdiffError(f"--preset {name} needs that data set as it was downloaded, and {listing.origin} is not it.")
    drawn, wanted = draw_groups(listing, preset), preset.unit * sum((preset.ratios or {}).values())
    if len(drawn.table) < wanted:
        log.warning(f"{listing.origin} fills the paper's ratios with {len(drawn.table):,} images, not {wanted:,}.")
    return drawn


def unbiased(listing: Listing, name: str | None) -> Listing:
    """As many images from each of the preset's groups, if it has ratios and this is its data set."""
    preset = PRESETS.get(name or "")
    if preset and preset.ratios and preset.fits(listing):
        return draw_groups(listing, replace(preset, ratios=dict.fromkeys(preset.ratios, 1)))
    return listing
