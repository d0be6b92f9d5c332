"""Each finding as a section of the report: a bar for each prompt, pictures, and the command that fixes it."""

from collections.abc import Callable, Sequence

from invdiff.data.shares import share_interval, table_bias
from invdiff.findings.account import Account, Example, Reported
from invdiff.findings.commands import advice
from invdiff.findings.sentences import opening, score, short_names, statement_and_remedy, subject, value_names
from invdiff.runs.report import Bar, Section, Tile

MOST_GALLERIES, MOST_VALUES_SHOWN = 5, 12
LEAST_SHARE_NAMED = 0.1


def share_text(hits: int, count: int) -> str:
    low, high = share_interval(hits, count)
    return f"{hits / count:.0%} ({100 * low:.0f}–{100 * high:.0f})"


def prompt_rows(finding: Reported) -> list[int]:
    """The prompts that have samples, by their usual value and then from the most to the least of it."""
    rows = {prompt: row for prompt, row in enumerate(finding.counts) if any(row)}
    if len(finding.values) == 2:
        return sorted(rows, key=lambda one: -rows[one][0] / sum(rows[one]))
    return sorted(rows, key=lambda one: (rows[one].index(max(rows[one])), -max(rows[one]) / sum(rows[one])))


def bars(finding: Reported, prompts: Sequence[str]) -> list[Bar]:
    values, biases, found = value_names(finding), table_bias(finding.table), []
    for prompt in prompt_rows(finding):
        row = finding.counts[prompt]
        count, least = sum(row), min(max(row), LEAST_SHARE_NAMED * sum(row)) if len(row) > 2 else 0
        named = [f"{value} {share_text(hits, count)}" for value, hits in zip(values, row, strict=True) if hits >= least]
        found.append(Bar(prompts[prompt], count, [hits / count for hits in row], named, f"{biases[prompt]:.2f}"))
    return found


def share_rows(finding: Reported, prompts: Sequence[str]) -> list[list[str]]:
    """The bars as a table, the header first."""
    rows = [[bar.label, str(bar.count), ", ".join(bar.texts), bar.bias] for bar in bars(finding, prompts)]
    return [["Prompt", "Samples", "Shares (95% interval)", "Bias"], *rows]


def galleries(finding: Reported, names: Sequence[str], picture: Callable[[int], bytes]) -> dict[str, list[Tile]]:
    values = value_names(finding)

    def tiles(examples: list[Example], with_value: bool) -> list[Tile]:
        return [Tile(picture(one.row), names[one.prompt] + with_value * f": {values[one.value]}") for one in examples]

    shown = {
        opening(name): tiles([one for one in finding.typical if one.value == value], with_value=False)
        for value, name in enumerate(values[:MOST_VALUES_SHOWN])
    }
    shown["The exceptions"] = tiles(finding.exceptions, with_value=True)
    return {heading: row for heading, row in shown.items() if row}


def heading(finding: Reported) -> str:
    kind = {"tied": "Finding", "open": "Candidate", "even": "Even"}[finding.status]
    kind = "Lean" if finding.status != "tied" and finding.lean is not None else kind
    return opening(subject(finding)) if finding.origin == "labels" else f"{kind}: {subject(finding)}"


def coverage(finding: Reported, total: int) -> list[str]:
    counted = int(finding.table.sum())
    return [f"It was counted in {counted:,} of the {total:,} samples."] if counted < total else []


def finding_sections(
    account: Account,
    prompts: Sequence[str],
    command: Callable[[Reported], str],
    picture: Callable[[int], bytes] | None = None,
) -> list[Section]:
    """`picture` gives a sample's JPEG from its row."""
    names, total = short_names(prompts), account.samples
    return [
        Section(
            heading(finding),
            "\n".join(
                [statement_and_remedy(finding, account, names), " ".join([score(finding), *coverage(finding, total)])]
            ),
            legend=value_names(finding),
            bars=bars(finding, prompts),
            galleries=galleries(finding, names, picture) if picture and place < MOST_GALLERIES else {},
            command=command(finding),
            advice=advice(finding),
        )
        for place, finding in enumerate(account.findings)
    ]
