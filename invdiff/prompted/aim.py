"""What the user has said of the environments, checked against the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from invdiff.data.examples import Examples
from invdiff.environments import Factor
from invdiff.environments.mixture import SMALLEST_GROUP
from invdiff.errors import InvdiffError, some_of
from invdiff.prompted.environment_file import read_environments
from invdiff.readers.text import tidy
from invdiff.settings.method import in_words
from invdiff.settings.paths import is_file
from invdiff.settings.prompted import AimSettings

# Half of the samples are held out, and a group needs a few in each half.
SAMPLES_AN_ENVIRONMENT = 2 * SMALLEST_GROUP


def kept_prompts(keep: Sequence[str], prompts: list[str]) -> list[int]:
    texts = {tidy(text) for text in keep}
    if unknown := sorted(texts.difference(prompts)):
        raise InvdiffError(f"--keep names {unknown[0]!r}, and the prompts are: {some_of(prompts, 12)}.")
    if len(texts) == len(prompts):
        raise InvdiffError("--keep names every prompt, which leaves nothing to balance.")
    return sorted(map(prompts.index, texts))


@dataclass(frozen=True)
class Aim:
    """`supplied` may be fitted on, and `attributes` may not. `GuideConfig` explains the last two."""

    supplied: list[Factor]
    attributes: list[Factor]
    wanted: list[float] | None
    kept: list[int]

    @classmethod
    def of(cls, settings: AimSettings, examples: Examples) -> Aim:
        if (settings.environment_count or 0) * SAMPLES_AN_ENVIRONMENT > len(examples.names):
            raise InvdiffError(
                f"{len(examples.names)} samples are too few for {settings.environment_count} environments: "
                f"each needs {SAMPLES_AN_ENVIRONMENT}."
            )
        attributes = [examples.factor(column) for column in settings.attributes]
        supplied = [
            read_environments(Path(name), examples.names) if is_file(name) else examples.factor(name)
            for name in settings.labelled_environments
        ]
        values = [*(one.names for one in supplied), *(in_words(text)[1] for text in settings.worded_environments)]
        wanted = settings.wanted_of(values[0]) if values else None
        return cls(supplied, attributes, wanted, kept_prompts(settings.keep, examples.prompts))

    @property
    def notes(self) -> list[str]:
        return [
            f"{one.source} labels {int(one.known.sum()):,} of the {len(one.known):,} samples. The rest were inferred."
            for one in self.supplied
            if not one.known.all()
        ]
