"""What every run can be asked. Each kind answers what suits its task, and refuses the rest in one line."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from invdiff.data.environments import Verdict
from invdiff.errors import InvdiffError, reading
from invdiff.runs.folder import MANIFEST, read_manifest, stamp
from invdiff.runs.image_folder import Augmentation
from invdiff.runs.overlaps import inputs_of
from invdiff.settings.options import Validated, takes
from invdiff.settings.paths import StrPath
from invdiff.settings.requests import AugmentRequest, Balancing, EvaluateRequest, ForecastRequest, SampleRequest

if TYPE_CHECKING:
    import xarray as xr
    from gluonts.model import Predictor

    from invdiff.backbones.pretrained.attachment import Attachment
    from invdiff.encoders.words.scope import Ruling


class RunRecord(Validated):
    """What every run.json holds."""

    task: str
    settings: Validated
    findings: list[str]


def read_record[Recorded: RunRecord](folder: Path, kind: type[Recorded]) -> Recorded:
    with reading(folder / MANIFEST):
        return kind.model_validate(read_manifest(folder))


class Run[Recorded: RunRecord](ABC):
    PICTURES: ClassVar[dict[str, str]] = {}
    REFUSAL = "is a run of another task, and cannot {action}."

    def __init__(self, path: Path, manifest: Recorded) -> None:
        self.path, self.manifest, self.stamp = path.absolute(), manifest, stamp(path)

    @property
    @abstractmethod
    def evaluation(self) -> Any:
        """What metrics.json holds."""

    @abstractmethod
    def headline(self) -> list[str]:
        """The result in plain words, in a few paragraphs."""

    @abstractmethod
    def tables(self) -> dict[str, list[list[str]]]:
        """By their titles, each with its header first."""

    @property
    def findings(self) -> list[str]:
        return self.manifest.findings

    @property
    def prompts(self) -> list[str]:
        return []

    @property
    def verdict(self) -> Verdict | None:
        """None where no tie was tested for: in forecasts, the paper's recipes, and runs of format 1 or 2."""
        return None

    @property
    def shortcut_found(self) -> bool | None:
        return None if self.verdict is None else self.verdict == "found"

    @property
    def has_guide(self) -> bool:
        return False

    @property
    def fixes(self) -> list[str]:
        """For an audit of pictures, the command that would balance each tie or lean."""
        return []

    def next_step(self) -> list[str]:
        return []

    @property
    def pictures(self) -> dict[str, Path]:
        return {heading: self.path / name for heading, name in self.PICTURES.items()}

    @property
    def inputs(self) -> list[Path]:
        """What a command on the run may read, and so must keep its output away from."""
        return inputs_of(self.path, self.manifest.settings)

    def _cannot(self, action: str) -> InvdiffError:
        return InvdiffError(f"{self.path} {self.REFUSAL.format(action=action)}")

    @takes(SampleRequest)
    def sample(self, request: SampleRequest) -> Any:
        """A sequence of images, or a DataFrame of rows."""
        raise self._cannot("sample")

    @takes(ForecastRequest)
    def forecast(self, request: ForecastRequest) -> "xr.DataArray":
        raise self._cannot("forecast")

    @takes(EvaluateRequest)
    def evaluate(self, request: EvaluateRequest) -> Any:
        raise self._cannot("be evaluated")

    @takes(AugmentRequest)
    def augment(self, request: AugmentRequest) -> Augmentation:
        raise self._cannot("augment")

    def export(self, out: StrPath) -> Path:
        raise self._cannot("be exported")

    def predictor(self, *, delta: float | None = None, seed: int = 0) -> "Predictor":
        raise self._cannot("give a GluonTS predictor")

    def explain(self, prompt: str) -> "dict[str, Ruling]":
        raise InvdiffError(f"{self.path} is not a run of a pretrained model, so its guide has no scope to explain.")

    def reworded(self, prompt: str) -> list[str]:
        raise self._cannot("reword a prompt")

    def attach(
        self, pipeline: Any, delta: float | None = None, balance: Balancing | Mapping[str, Balancing] = "auto"
    ) -> "Attachment":
        raise self._cannot("be attached to a pipeline")

    def pipeline(self, **options: Any) -> Any:
        raise self._cannot("give a pipeline")
