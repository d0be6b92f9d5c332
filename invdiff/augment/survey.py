"""What a run's images hold and lack: the start of both methods that change real images."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.augment.conflicts import Conflicts, find_conflicts
from invdiff.augment.quotas import fill
from invdiff.augment.styles import STYLE_VIEWS, learn_styles, styles_of
from invdiff.data import Dataset, combine, cross_table, hold_out
from invdiff.data.environments import labels_of
from invdiff.engine.hardware import seeded
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.errors import InvdiffError
from invdiff.prompted.aim import kept_prompts
from invdiff.prompted.run import PromptedRun

# Colour often hints at a place or an object. To be the shortcut itself, it must tell nearly every image's environment.
TOLD_BY_STYLE = 0.95
# Adapting on fewer images would let a generator learn them by heart.
FEWEST_SOURCES = 64


@dataclass(frozen=True)
class Survey:
    run: PromptedRun[Any]
    data: Dataset
    seed: int
    journal: Journal = NO_JOURNAL

    @cached_property
    def styles(self) -> Tensor:
        return styles_of(self.data.samples)

    @cached_property
    def known(self) -> Tensor | None:
        """The run's environments [N], if it has any."""
        return combine(labels_of(self.run.factors, len(self.data))) if self.run.factors else None

    @property
    def named(self) -> bool:
        """Whether those are the user's own, or have a name."""
        account = self.run.manifest.account
        worded = account and any(one.environment and one.origin == "words" for one in account.findings)
        return bool(worded or self.run.manifest.settings.named_environments)

    @cached_property
    def conflicts(self) -> Conflicts:
        with seeded(self.seed):
            found = find_conflicts(self.styles, self.data.prompts, self.known, binding=self.named)
        if len(found.environments.unique()) < 2:
            raise InvdiffError("The images show only one environment. Fit a run with --environments COLUMN.")
        return found

    @property
    def found_by_style(self) -> bool:
        return not self.named and all(factor.source.startswith(STYLE_VIEWS) for factor in self.run.factors)

    def shortcut_is_style(self) -> bool:
        """Whether colour and texture tell the run's environments apart, whichever view found them."""
        known = self.known
        if known is None or self.found_by_style:
            return True
        held = hold_out(known, self.seed, share=0.5)
        with seeded(self.seed):
            logits = learn_styles(self.styles[~held], known[~held], F.cross_entropy, "Describing the environments")
        right = (logits(self.styles[held]).argmax(1) == known[held]).float()
        return float((known[held].bincount(right) / known[held].bincount()).nanmean()) >= TOLD_BY_STYLE

    def plan(self, num: int, exemplars: Tensor | slice, uses: int) -> tuple[Tensor, Tensor]:
        """For each of `num` new images, the row of the aligned image that it comes from, and its environment.

        Only environments with a row among `exemplars` are filled. A source serves about `uses` times, or more if few.
        """
        prompts, conflicts = self.data.prompts, self.conflicts
        settings = self.run.manifest.settings
        fixed = self.run.manifest.account.fixed if self.run.manifest.account else []
        kept = torch.tensor([*kept_prompts(settings.keep, self.run.prompts), *fixed]).long()
        free = torch.ones(self.data.prompt_count).index_fill(0, kept, 0)
        shown = conflicts.environments[exemplars].bincount(minlength=conflicts.environment_count) > 0
        shares = torch.tensor([settings.shares[name] for name in self.run.factors[0].names] if settings.shares else 1)
        if not (shown * shares).any():
            raise InvdiffError("No conflict sample shows an environment that --shares asks for. Use --method sample.")
        quotas = fill(cross_table(prompts, conflicts.environments), free[:, None] * shown * shares, num)
        rows, environments = [], []
        for label, quota in enumerate(quotas):
            pool = (conflicts.aligned & (prompts == label)).nonzero()[:, 0]
            total = int(quota.sum())
            pool = pool[torch.randperm(len(pool))[: max(int(quota.max()), -(-total // uses), FEWEST_SOURCES)]]
            rows.append(pool[torch.arange(total) % len(pool)])
            environments.append(torch.arange(len(quota)).repeat_interleave(quota))
        return torch.cat(rows), torch.cat(environments)
