"""How close samples are to real images: FID, KID, precision and recall."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invdiff.data.examples import Examples
from invdiff.errors import InvdiffError
from invdiff.evaluation.figures import Metric, paired
from invdiff.evaluation.judges.features import load_extractor
from invdiff.evaluation.judges.judge import shown_name
from invdiff.evaluation.judges.real_images import RealImages
from invdiff.evaluation.metrics import covered_share, frechet_distance, kernel_distance

# Precision and recall need each image's third neighbour.
LEAST_IMAGES = 4


def check_enough(count: int, what: str) -> None:
    if count < LEAST_IMAGES:
        raise InvdiffError(f"--fid needs {LEAST_IMAGES} or more {what}, and has {count}.")


class RealismJudge:
    def __init__(self, network: str, real: RealImages) -> None:
        if real.reference:
            check_enough(len(real.reference), "reference images")
        self.extract, self.name, self.real = load_extractor(network, "--fid"), shown_name(network), real

    def see(self, images: Tensor) -> Tensor:
        return self.extract(images)

    def score(self, seen: Sequence[Tensor], prompts: Sequence[Tensor], examples: Examples) -> dict[str, Metric]:
        real = torch.cat([self.see(batch) for batch in self.real.batches(examples, prompts[0].unique())])
        check_enough(min(map(len, [real, *seen])), "images on each side")
        title = f"FID by {self.name}, of {len(seen[1]):,} samples to {len(real):,} {self.real.name} images"
        return paired(
            {
                ("fid", title): [frechet_distance(one, real) for one in seen],
                ("kid", f"KID by {self.name}"): [kernel_distance(one, real) for one in seen],
                ("precision", f"Precision by {self.name}"): [covered_share(one, real) for one in seen],
                ("recall", f"Recall by {self.name}"): [covered_share(real, one) for one in seen],
            }
        )
