"""The paper's scale: a pretrained pipeline on one of its three data sets, through `invdiff.fit`."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import invdiff
from benchmarks.generators.methods import BASELINES, supervised
from benchmarks.studies.scale import BASE, Scale, key
from invdiff.data import Dataset, combine
from invdiff.data.examples import numbered
from invdiff.engine.hardware import seeded
from invdiff.environments import labels_of
from invdiff.readers.images.layouts import list_images
from invdiff.readers.images.presets import PRESETS, unbiased
from invdiff.runs.folder import MANIFEST
from invdiff.tasks.image.pretrained.examples import encode_files

STEPS = 10_000
BATCH_SIZE = 64
ENVIRONMENTS = {"waterbirds": 4, "celeba": 4, "fairface": 8}
SAMPLES = {"waterbirds": 32, "celeba": 128, "fairface": 123}
MOST_PROMPTS = 30
# The paper gives ω only in one table's heading, and λ only as a range.
RECIPE = {"dispersion": 5, "penalty": 1, "guide_size": 1}
JUDGING = {"fid": "vgg16", "clip_t": True}
# The base, untouched and in full precision, with the true groups as its environments.
UNGUIDED = {"recipe": "released", "environments": "group"}


class Pretrained(Scale):
    def __init__(self, folder, backbone, preset, data, recipe, steps=None, samples=None, judging=JUDGING, **options):
        """`options` go to every `invdiff.fit`, and `judging` to every `evaluate`."""
        shared = {"steps": steps or STEPS, "batch_size": BATCH_SIZE} | options
        paper = RECIPE | {"recipe": recipe, "environments": ENVIRONMENTS[preset]}
        identity = (backbone, preset, str(data.resolve()), judging)
        super().__init__(folder / "studies" / preset, identity, shared, paper, samples or SAMPLES[preset])
        self.backbone, self.preset, self.data, self.judging = backbone, preset, data, judging
        self.attribute = PRESETS[preset].attribute

    def run(self, command, backbone, settings):
        out = self.folder / "runs" / key(command.__name__, str(backbone), self.identity[:3], sorted(settings.items()))
        if (out / MANIFEST).exists():
            return invdiff.load(out)
        given = {"data": self.data, "preset": self.preset, "attributes": [self.attribute]}
        return command(task="image", backbone=backbone, out=out, **given, **settings)

    def biased_model(self, seed):
        """The paper's first step, the backbone fine-tuned on the biased data, saved for every fit to start from."""
        settings = self.shared | UNGUIDED | {"seed": seed, "base_steps": self.shared["steps"]}
        path = self.folder / "bases" / key(self.identity[:3], sorted(settings.items()))
        if not path.exists():
            self.run(invdiff.audit, self.backbone, settings).pipeline().save_pretrained(path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    def baseline(self, name, run, settings):
        listing = unbiased(list_images(self.data, "valid"), self.preset)
        captions = listing.captions(None)
        given = Dataset(
            encode_files(run.base, listing.paths)[0], run.base.texts.number(captions), numbered(captions)[1]
        )
        values = numbered(listing.column(self.attribute))[1]
        with seeded(settings["seed"]):
            return supervised(name, run.sampler, run.examples().data, given, values)(settings["steps"])

    def judge(self, variant, settings, delta):
        model = self.biased_model(settings["seed"])
        if variant in (BASE, *BASELINES):
            run = self.run(invdiff.audit, model, settings | UNGUIDED)
        else:
            run = self.run(invdiff.fit, model, settings)
        guidance = self.baseline(variant, run, settings) if variant in BASELINES else run.sampler.guidance
        if delta is not None and guidance:
            guidance = guidance.adjusted(delta=delta)
        run.sampler = replace(run.sampler, guidance=guidance)
        run.base.budget = replace(run.base.budget, most_trial_prompts=MOST_PROMPTS)
        reference = {"reference": self.data} if self.judging.get("fid") else {}
        # Evaluation rewrites a run's report, and these samples are not always the run's own.
        with TemporaryDirectory(dir=self.folder) as scratch:
            run.path = shutil.copytree(run.path, Path(scratch, "run"), copy_function=os.link)
            evaluation = run.evaluate(num=self.samples, **self.judging, **reference)
        prompts = [run.prompts[number] for number in evaluation.prompts]
        bias = evaluation.metrics[f"bias_{self.attribute}"]
        return {
            "bias_by_prompt": dict(zip(prompts, bias.after_by_prompt, strict=True)),
            "figures": {
                metric.title: metric.after
                for name, metric in evaluation.metrics.items()
                if not name.startswith(("bias_", "environment_balance"))
            },
        }

    def find(self, settings):
        run = self.run(invdiff.audit, self.biased_model(settings["seed"]), settings)
        truth = run.examples("group").factor("group")
        return truth.names, truth.labels, combine(labels_of(run.factors, len(truth.labels)))
