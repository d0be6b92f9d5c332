"""A fitted image run: sampling from it, measuring it, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from PIL import Image
from pydantic import Field
from safetensors.torch import load_file, save

from invdiff.backbones import mini
from invdiff.environments import Factor
from invdiff.errors import InvdiffError, some_of
from invdiff.evaluation import Evaluation, evaluate
from invdiff.guidance import GuideConfig
from invdiff.report import write_report
from invdiff.run_folder import StrPath, holds_anything, read_manifest, reading, staged, write_manifest
from invdiff.sampling import Sampler
from invdiff.settings import Validated
from invdiff.tasks.image.image_set import ImageSet, read_image_set
from invdiff.tasks.image.listing import tidy
from invdiff.tasks.image.pixels import to_pictures, write_image_folder
from invdiff.tasks.image.settings import ImageSettings
from invdiff.weights import load_networks, save_networks

MOST_SAMPLES = 200_000
PICTURES = {"Samples": "samples.png", "Environments": "environments.png"}


class FactorRecord(Validated):
    source: str
    names: list[str]
    cells: list[list[str]]


class Manifest(Validated):
    task: Literal["image"] = "image"
    settings: ImageSettings
    side: int = Field(ge=8, le=64)
    prompts: list[str]
    data_fingerprint: str
    findings: list[str]
    shortcut_found: bool | None
    factors: list[FactorRecord]
    guide: GuideConfig | None


class SampleRequest(Validated):
    num: int = Field(ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    delta: float | None = Field(None, ge=0)
    guidance_scale: float | None = Field(None, ge=0, le=30)


@dataclass
class ImageRun:
    path: Path
    manifest: Manifest
    sampler: Sampler
    factors: Sequence[Factor]

    @property
    def evaluation(self) -> Evaluation:
        with reading(self.path / "metrics.json", "Evaluate the run to write it again.") as path:
            return Evaluation.model_validate_json(path.read_bytes())

    @property
    def prompts(self) -> list[str]:
        return self.manifest.prompts

    @property
    def findings(self) -> list[str]:
        return self.manifest.findings

    @property
    def shortcut_found(self) -> bool | None:
        """None under the `paper` and `released` recipes, which do not test for one."""
        return self.manifest.shortcut_found

    @property
    def has_guide(self) -> bool:
        return self.sampler.guidance is not None

    @property
    def pictures(self) -> dict[str, Path]:
        return {heading: self.path / name for heading, name in PICTURES.items()}

    def tables(self, evaluation: Evaluation | None = None) -> dict[str, list[list[str]]]:
        evaluation = evaluation or self.evaluation
        cells = {f"Training images in each environment, by {one.source}": one.cells for one in self.manifest.factors}
        return cells | {f"Metrics, from {evaluation.samples_per_prompt} samples a prompt": evaluation.rows()}

    def sample(
        self,
        prompts: str | Sequence[str] | None = None,
        num: int = 1,
        *,
        out: StrPath | None = None,
        delta: float | None = None,
        guidance_scale: float | None = None,
        seed: int = 0,
    ) -> list[Image.Image]:
        """`num` images for each prompt in turn. With `out`, they are also saved as an image folder."""
        request = SampleRequest.parse({"num": num, "seed": seed, "delta": delta, "guidance_scale": guidance_scale})
        texts = [tidy(text) for text in ([prompts] if isinstance(prompts, str) else prompts or self.prompts)]
        for text in texts:
            if text not in self.prompts:
                known = some_of([repr(prompt) for prompt in self.prompts], 12)
                raise InvdiffError(f"mini knows only the prompts it was trained on, and not {text!r}: {known}.")
        check_sample_count(request.num, len(texts))
        numbers = torch.tensor([self.prompts.index(text) for text in texts]).repeat_interleave(request.num)
        sampler = self.sampler
        if request.guidance_scale is not None:
            sampler = replace(sampler, guidance_scale=request.guidance_scale)
        if request.delta is not None and sampler.guidance:
            sampler = replace(sampler, guidance=sampler.guidance.at_strength(request.delta))
        if out is None:
            return to_pictures(sampler.sample(numbers, request.seed))
        folder = Path(out).expanduser()
        if holds_anything(folder):
            raise InvdiffError(f"{folder} exists and is not an empty folder. Choose another --out.")
        with staged(folder, replace=False) as scratch:
            pictures = to_pictures(sampler.sample(numbers, request.seed))
            write_image_folder(scratch, pictures, [self.prompts[number] for number in numbers.tolist()])
        return pictures

    def evaluate(
        self, *, num: int | None = None, attributes: str | Sequence[str] = (), data: StrPath | None = None
    ) -> Evaluation:
        """Measure again with `num` samples a prompt. The run remembers `attributes` and `data`."""
        if num is not None:
            check_sample_count(SampleRequest.parse({"num": num}).num, len(self.prompts))
        settings = self.manifest.settings.model_copy()
        added = [attributes] if isinstance(attributes, str) else attributes
        settings.attributes = list(dict.fromkeys([*settings.attributes, *added]))
        if data is not None:
            settings.data = str(Path(data).expanduser().resolve())
        elif settings.data and not Path(settings.data).is_dir():
            raise InvdiffError(f"The run's images are no longer in {settings.data}. Point at them with --data.")
        images = read_image_set(settings.model_copy(update={"resolution": self.manifest.side}), settings.attributes)
        if images.fingerprint() != self.manifest.data_fingerprint:
            raise InvdiffError(
                f"The file names or prompts in {settings.data} are not those that the run was fitted on."
            )
        self.manifest.settings = settings
        return self.measure(images, num)

    def measure(self, images: ImageSet, num: int | None = None) -> Evaluation:
        settings = self.manifest.settings
        with staged(self.path, replace=True) as scratch:
            attributes = [images.columns[name] for name in settings.attributes]
            evaluation = evaluate(self.sampler, images.data, self.factors, attributes, settings.seed, num)
            (scratch / "metrics.json").write_text(evaluation.model_dump_json(indent=2) + "\n", encoding="utf-8")
            write_report(scratch / "report.html", self.findings, self.pictures, self.tables(evaluation), settings)
            write_manifest(scratch, self.manifest.model_dump())
        return evaluation

    def write_model(self, folder: Path) -> None:
        save_networks(folder, self.sampler.base, self.sampler.guidance)
        memberships = {str(index): factor.membership for index, factor in enumerate(self.factors)}
        (folder / "environments.safetensors").write_bytes(save(memberships))
        write_manifest(folder, self.manifest.model_dump())

    @classmethod
    def load(cls, folder: Path) -> "ImageRun":
        with reading(folder / "run.json"):
            manifest = Manifest.model_validate(read_manifest(folder))
        base = mini.untrained(manifest.side, len(manifest.prompts), seed=0)
        guidance = load_networks(folder, base, manifest.guide)
        with reading(folder / "environments.safetensors") as path:
            memberships = load_file(path)
            factors = [
                Factor(one.source, one.names, memberships[str(index)]) for index, one in enumerate(manifest.factors)
            ]
        shape, bank = torch.Size([3, manifest.side, manifest.side]), torch.arange(len(manifest.prompts))
        return cls(folder, manifest, Sampler(base, shape, bank, manifest.settings.guidance_scale, guidance), factors)


def check_sample_count(num: int, prompt_count: int) -> None:
    if num * prompt_count > MOST_SAMPLES:
        raise InvdiffError(f"That makes {num * prompt_count:,} samples, and the limit is {MOST_SAMPLES:,} at a time.")
