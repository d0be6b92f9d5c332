"""What a guide is for. A goal decides which draws it learns from and how it is judged, and nothing else."""

from abc import ABC, abstractmethod

from invdiff.denoiser.model import Denoiser
from invdiff.engine.hardware import seeded
from invdiff.engine.journal import Journal
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.rebalancing import Draws
from invdiff.method.training import train_guide
from invdiff.settings.method import Settings


class Goal[Result](ABC):
    """`base` must be in eval mode, and is never changed."""

    objection: str | None = None
    """Why no guide should be trained, if there is a reason."""

    def __init__(self, base: Denoiser, settings: Settings, journal: Journal) -> None:
        self.base, self.settings, self.journal = base, settings, journal
        self.config = GuideConfig.to_train(settings)

    def untrained_guide(self) -> Result | None:
        """The model with a guide that needs no training, if one will do."""
        return None

    @abstractmethod
    def make_exceptions(self) -> Draws:
        """Draws in which rare environments get their due."""

    @abstractmethod
    def calibrate_and_check(self, guidance: Guidance, draws: Draws) -> Result:
        """The model with the guide tuned, or without it if it does not help."""

    @abstractmethod
    def without_guide(self) -> Result: ...

    def train_guide(self, draws: Draws) -> Guidance:
        return train_guide(self.base, self.config, draws, self.settings, self.journal)

    def pursue(self) -> Result:
        """For callers that have no run folder. `pipeline.fit` takes the same steps."""
        if self.objection:
            return self.without_guide()
        with seeded(self.settings.seed):
            if (result := self.untrained_guide()) is not None:
                return result
            draws = self.make_exceptions()
            return self.calibrate_and_check(self.train_guide(draws), draws)
