"""What pictures show without a generative model: cheap summaries, an encoder's embeddings, and words for them."""

import colorsys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data.examples import Examples
from invdiff.data.pixels import image_batches, is_blank
from invdiff.encoders.summaries import THUMBNAIL, views_of
from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.encoder import Encoder
from invdiff.encoders.words.vocabulary import Vocabulary, nearest_words
from invdiff.engine.cache import cached_rows, digest
from invdiff.engine.processes import on_first
from invdiff.engine.progress import track
from invdiff.environments import Attribute, Clues
from invdiff.environments.grouper import ENCODER_VIEW
from invdiff.errors import InvdiffError, some_of
from invdiff.findings.sentences import short_names
from invdiff.prompted.aim import Aim
from invdiff.readers.images.files import usual_side
from invdiff.readers.images.listing import Listing
from invdiff.settings.images import LARGEST_SIDE, LARGEST_TINY, PictureSettings

# Change it with any view, so that the cache does not answer with the old one.
VIEWS_VERSION = 1
HUES = {
    0: "red",
    30: "orange",
    55: "yellow",
    120: "green",
    185: "cyan",
    225: "blue",
    280: "purple",
    325: "pink",
    360: "red",
}
LEAST_SATURATION = 0.15


@dataclass(frozen=True)
class Sight:
    """A row for each picture."""

    paths: list[Path]
    keys: list[str]
    """The hash of each file."""
    views: dict[str, Tensor]
    blank: Tensor

    def without_blanks(self) -> Sight:
        rows = (~self.blank).nonzero()[:, 0].tolist()
        views = {name: view[rows] for name, view in self.views.items()}
        return Sight([self.paths[row] for row in rows], [self.keys[row] for row in rows], views, self.blank[rows])


def content_key(path: Path) -> str:
    try:
        return digest(path.read_bytes())
    except OSError, ValueError:
        return digest(path)  # Reading it as a picture names it, with all other faulty ones.


def look_at(paths: list[Path]) -> Sight:
    """It refuses the pictures that cannot be read, before the encoder's long work."""
    side = usual_side(paths, THUMBNAIL)
    widths = {name: view.shape[1] for name, view in views_of(torch.zeros(1, 3, side, side)).items()}

    def summarise(places: Sequence[int]) -> Iterator[Tensor]:
        for images in image_batches([paths[place] for place in places], side, among=len(paths)):
            yield torch.cat([is_blank(images)[:, None], *views_of(images).values()], dim=1)

    keys = [content_key(path) for path in track(paths, "Listing pictures")]
    if side <= LARGEST_TINY:
        rows = torch.cat(list(summarise(range(len(paths)))))
    else:
        rows = on_first(lambda: cached_rows([digest(VIEWS_VERSION, side, key) for key in keys], summarise))
    return Sight(
        paths, keys, dict(zip(widths, rows[:, 1:].split(list(widths.values()), 1), strict=True)), rows[:, 0] > 0
    )


def without_blanks(listing: Listing, blank: Tensor) -> Listing:
    if blank.all():
        raise InvdiffError(f"Every picture in {listing.origin} is black, as a safety checker leaves them.")
    return listing.without(blank.tolist())


def blank_notes(examples: Examples) -> list[str]:
    count = examples.left_out
    return [f"{count:,} black picture(s), such as a safety checker leaves, were left out."] if count else []


def colour_name(colour: Sequence[float]) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(*colour)
    if saturation < LEAST_SATURATION:
        return "dark" if value < 1 / 3 else "grey" if value < 2 / 3 else "light"
    return HUES[min(HUES, key=lambda degrees: abs(degrees - 360 * hue))]


def colour_guess(colours: Tensor) -> Callable[[Tensor], list[str]]:
    """From pictures' mean colours [N, 3] in [-1, 1]. Groups that do not each get a word of their own get none."""

    def guess(membership: Tensor) -> list[str]:
        means = F.normalize(membership, p=1, dim=0).T @ (colours / 2 + 0.5)
        names = list(map(colour_name, means.tolist()))
        return names if len(set(names)) == len(names) else []

    return guess


def load_vocabulary(settings: PictureSettings, side: int) -> Vocabulary | None:
    """None if no encoder is to look at pictures of this `side`. Faults in the user's words show here."""
    catalogue, name = Catalogue.read(settings.added_catalogue), settings.encoder_for(side)
    return Vocabulary(Encoder(name), catalogue, settings.worded_environments) if name else None


def vocabulary_for(settings: PictureSettings, paths: Sequence[Path], aim: Aim) -> Vocabulary | None:
    """Labels for every picture leave an encoder nothing to add."""
    if aim.supplied and all(one.known.all() for one in aim.supplied) and not settings.worded_environments:
        return None
    return load_vocabulary(settings, usual_side(paths, LARGEST_SIDE))


def read_clues(
    sight: Sight, vocabulary: Vocabulary, settings: PictureSettings, examples: Examples, captions: Sequence[str]
) -> tuple[Clues, list[str]]:
    """The clues, and sentences on what was not looked for."""
    encoder, prompts = vocabulary.encoder, examples.data.prompts
    encoder.check_prompts(examples.prompts)
    embeddings = encoder.pictures(sight.paths, sight.keys)
    read: Callable[[], tuple[list[Attribute], dict[str, list[int]]]] = cache(
        lambda: vocabulary.read(embeddings, prompts, captions)
    )
    by_catalogue = settings.environments == "auto" and settings.catalogue != "none"
    attributes, stated = read() if by_catalogue or settings.worded_environments else ([], {})
    clues = Clues(
        views={ENCODER_VIEW: embeddings} | sight.views,
        attributes=attributes,
        match=cache(lambda: (embeddings @ encoder.texts(examples.prompts).T).argmax(1)),
        guess=lambda membership: nearest_words(read()[0], membership),
    )
    names = short_names(examples.prompts)
    untested = "; ".join(f"{name} for {some_of([names[one] for one in some], 3)}" for name, some in stated.items())
    note = f"Not tested, since the prompt seems to state it: {untested}. To test one, name it with --environments."
    return clues, [note] if stated else []
