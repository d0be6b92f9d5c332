"""What a run's guide does with any prompt."""

from collections.abc import Mapping, Sequence

from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.meanings import TEXT_MODEL
from invdiff.encoders.words.scope import Scope
from invdiff.readers.text import tidy
from invdiff.settings.images import ImageSettings


def text_model_of(settings: ImageSettings) -> str | None:
    # --embedding none asks for no download.
    model = settings.text_model or ("none" if settings.embedding == "none" else TEXT_MODEL)
    return None if model == "none" else model


def scope_of(
    settings: ImageSettings, factors: Mapping[str, Sequence[str]], prompts: Sequence[str], kept: Sequence[str] = ()
) -> Scope:
    """`factors` has the names of each one's environments, under its source."""
    attributes = [
        (source.removeprefix("perceived "), [] if all(map(str.isdecimal, names)) else names)
        for source, names in factors.items()
    ]
    # A run must open where the user's own catalogue is not, so the built-in words are the only ones.
    return Scope(attributes, list(map(tidy, prompts)), kept, Catalogue.read(), text_model_of(settings))
