"""The run of an audit that had no model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from invdiff.data.shares import share_interval, table_bias
from invdiff.environments import Verdict
from invdiff.errors import InvdiffError
from invdiff.findings.account import Account, Reported
from invdiff.findings.commands import advice, fix_command, needs_fixing
from invdiff.findings.sections import finding_sections, heading, share_rows
from invdiff.findings.sentences import bias_and_floor, leading
from invdiff.runs.report import Section
from invdiff.runs.run import Run, RunRecord, read_record
from invdiff.settings.images import AuditSettings


class AuditManifest(RunRecord):
    task: Literal["audit"] = "audit"
    settings: AuditSettings
    prompts: list[str]
    backbone: str
    """One that could be fitted to these pictures."""
    headline: list[str]
    account: Account
    left_out: int


class AuditRun(Run[AuditManifest]):
    REFUSAL = "is an audit of pictures, and holds no model. Run invdiff fit on them first."

    @classmethod
    def load(cls, folder: Path, backbone: object = None) -> AuditRun:
        if backbone is not None:
            raise InvdiffError(f"{folder} is an audit of pictures, and takes no backbone.")
        return cls(folder, read_record(folder, AuditManifest))

    @property
    def prompts(self) -> list[str]:
        return self.manifest.prompts

    @property
    def verdict(self) -> Verdict:
        return self.manifest.account.verdict

    def headline(self) -> list[str]:
        return self.manifest.headline

    def _figures(self, finding: Reported) -> dict[str, Any]:
        bias, floor = bias_and_floor(finding.table)
        by_prompt = {
            prompt: {
                "samples": sum(row),
                "bias": score,
                "shares": {value: hits / sum(row) for value, hits in zip(finding.values, row, strict=True)},
                "intervals": {
                    value: list(share_interval(hits, sum(row))) for value, hits in zip(finding.values, row, strict=True)
                },
            }
            for prompt, row, score in zip(self.prompts, finding.counts, table_bias(finding.table).tolist(), strict=True)
            if any(row)
        }
        described = finding.model_dump(include={"name", "values", "origin", "status", "chance", "of_people", "guesses"})
        lean = None if finding.lean is None else finding.values[finding.lean]
        return described | {"lean": lean, "bias": bias, "floor": floor, "prompts": by_prompt}

    @property
    def evaluation(self) -> dict[str, Any]:
        """What metrics.json holds."""
        account = self.manifest.account
        counts = {"pictures": account.samples, "left_out": self.manifest.left_out}
        findings = list(map(self._figures, account.findings))
        return {"verdict": self.verdict, **counts, "findings": findings, "looked_for": account.looked_for}

    def tables(self) -> dict[str, list[list[str]]]:
        """The shares of the first finding, and of the user's own attributes and labels."""
        findings = enumerate(self.manifest.account.findings)
        shown = [one for place, one in findings if place == 0 or one.requested or one.origin == "labels"]
        return {heading(one): share_rows(one, self.prompts) for one in shown}

    def _fix(self, finding: Reported, private: bool = True) -> str:
        manifest = self.manifest
        options = {"task": "image", "backbone": manifest.backbone} | manifest.settings.model_dump(exclude_defaults=True)
        return fix_command(finding, options, bool(manifest.account.fixed), private) if needs_fixing(finding) else ""

    @property
    def fixes(self) -> list[str]:
        """The command that would balance each tie or lean, the first finding's first."""
        commands = (self._fix(one, private=False) for one in self.manifest.account.findings)
        return list(dict.fromkeys(filter(None, commands)))

    def next_step(self) -> list[str]:
        """For the first finding: what to know, and the command."""
        found = leading(self.manifest.account, len(self.prompts)) if self.shortcut_found else []
        return [advice(found[0]), self._fix(found[0], private=False)] if found else []

    def sections(self, picture: Callable[[int], bytes]) -> list[Section]:
        return finding_sections(self.manifest.account, self.prompts, self._fix, picture)
