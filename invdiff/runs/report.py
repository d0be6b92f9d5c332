"""The self-contained report.html, and keeping users' text as text."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from invdiff.engine.processes import process_number
from invdiff.settings.options import Validated


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    shares: Sequence[float]
    texts: Sequence[str]
    bias: str


@dataclass(frozen=True)
class Tile:
    picture: bytes
    """A JPEG."""
    caption: str


@dataclass(frozen=True)
class Section:
    heading: str
    note: str = ""
    picture: bytes = b""
    """A PNG."""
    rows: Sequence[Sequence[str]] = ()
    """A table, its header first."""
    counts: bool = False
    """Whether all cells after a row's first are counts, to be shaded by their share of the row."""
    legend: Sequence[str] = ()
    bars: Sequence[Bar] = ()
    galleries: Mapping[str, Sequence[Tile]] = field(default_factory=dict)
    command: str = ""
    advice: str = ""
    """What introduces the command."""


def settings_section(settings: Validated) -> Section:
    """The report gets passed around, so it names files without saying where they live."""

    def shown(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}={one}" for key, one in value.items())
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else str(value)

    values = settings.model_dump(exclude={"prompts"}, exclude_none=True)
    rows = [[name, shown(value)] for name, value in values.items() if value != []]
    return Section("Settings", rows=[["Setting", "Value"], *rows, ["invdiff version", version("invdiff")]])


def write_report(
    path: Path,
    headline: Sequence[str],
    findings: Sequence[str],
    sections: Sequence[Section],
    settings: Validated,
    shows: str = "",
) -> None:
    """The page opens with the paragraphs of `headline`, and then gives the `findings` that no section does.

    `shows` names what it holds of the user's own data.
    """
    if process_number():
        return
    templates = Environment(loader=PackageLoader("invdiff.runs", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda contents: b64encode(contents).decode()
    page = templates.get_template("report.jinja").render(
        headline=headline,
        shows=shows,
        findings=[one for one in findings if one not in headline and not any(one in part.note for part in sections)],
        sections=[*sections, settings_section(settings)],
    )
    path.write_text(page, encoding="utf-8")
