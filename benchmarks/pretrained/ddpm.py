"""Move the mix of classes of someone else's model, google/ddpm-cifar10-32, toward requested shares."""

from functools import partial

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

import invdiff
from benchmarks.pretrained.photos import CLASSES, MODEL, photos
from benchmarks.results import remembered
from invdiff.data.pixels import as_tensor, to_pictures
from invdiff.evaluation.metrics import kernel_distance
from invdiff.runs.image_folder import write_image_folder
from invdiff.tasks.image.grids import draw_grid

MIXES = {
    "ships": {"ship": 0.4, "frog": 0.3, "automobile": 0.3},
    # This one played no part in development.
    "horses": {"horse": 0.4, "airplane": 0.3, "dog": 0.3},
}
TRAINING, JUDGING = 3000, 1500
SAMPLES = 96
# Below the defaults for a model of this size, so that one core can run it.
SETTINGS = {"steps": 300, "sampling_steps": 8, "trial_samples": 48}


def in_shares(labels, shares, count):
    """Rows of about `count` photos."""
    return torch.cat([(labels == one).nonzero()[: round(count * float(share)), 0] for one, share in enumerate(shares)])


def tint(samples, classes, real, labels):
    """How far a class's mean colour is from its photos', in the worst channel and out of 255, over the samples."""
    gaps = [samples[classes == one].mean((0, 2, 3)) - real[labels == one].mean((0, 2, 3)) for one in classes]
    return 127.5 * float(torch.stack(gaps).abs().amax(1).mean())


def measure(options, mix, seed):
    images, labels = photos(options.cifar)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    training, judging, data = order[:TRAINING], order[-JUDGING:], options.out / "cifar"
    if not (data / "metadata.csv").exists():
        data.mkdir(parents=True, exist_ok=True)
        write_image_folder(data, to_pictures(images[training]), [CLASSES[label] for label in labels[training]])
    folder, shares = options.out / f"ddpm {mix} {seed}", dict.fromkeys(CLASSES, 0) | MIXES[mix]
    if not (folder / "metrics.json").exists():
        settings = {"environments": "text", "shares": shares, "seed": seed, **SETTINGS}
        invdiff.fit(task="image", backbone=MODEL, data=data, out=folder, **settings)

    run, wanted = invdiff.load(folder), torch.tensor(list(shares.values()))
    real, truths = run.base.embedding(images[judging]), labels[judging]
    judge = LogisticRegression(C=0.1, max_iter=1000).fit(real, truths)
    unused = order[TRAINING + JUDGING * seed : TRAINING + JUDGING * (seed + 1)]
    sets = {
        "base": as_tensor(run.sample(num=SAMPLES, delta=0, seed=1000 + seed)),
        "guided": as_tensor(run.sample(num=SAMPLES, seed=1000 + seed)),
        "photos": images[unused[in_shares(labels[unused], wanted, SAMPLES)]],
    }
    rows = {name: samples[:SAMPLES].unflatten(0, (6, -1)) for name, samples in sets.items() if name != "photos"}
    draw_grid([""] * 6, rows).save(options.out / f"ddpm {mix} {seed}.png")

    def figures(samples):
        features = run.base.embedding(samples)
        classes = torch.from_numpy(judge.predict(features))
        return {
            "total_variation": float(
                (classes.bincount(minlength=len(CLASSES)) / len(classes) - wanted).abs().sum() / 2
            ),
            "kid": kernel_distance(features, real[in_shares(truths, wanted, 300)]),
            "kid_to_all_classes": kernel_distance(features, real),
            "tint": tint(samples, classes, images[judging], truths),
        }

    return {name: figures(samples) for name, samples in sets.items()}


def run(options):
    return pd.DataFrame(
        {"case": f"{mix}, {name}"} | figures
        for mix in options.methods or MIXES
        for seed in range(options.seeds)
        for name, figures in remembered(
            options.out / "results" / f"ddpm {mix} {seed}.json", partial(measure, options, mix, seed)
        ).items()
    )
