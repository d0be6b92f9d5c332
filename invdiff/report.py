"""The self-contained report.html, and keeping users' text as text."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader

from invdiff.processes import process_number
from invdiff.settings import Settings

FORMULA_STARTS = ("=", "+", "-", "@")


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) and not text[1:].isdecimal() else text


def write_report(
    path: Path,
    findings: Sequence[str],
    pictures: Mapping[str, Path],
    tables: Mapping[str, Sequence[Sequence[str]]],
    settings: Settings,
) -> None:
    """`pictures` (PNG files) and `tables` (rows, the header first) are keyed by their headings."""
    if process_number():
        return
    # The report gets passed around, so it leaves out where the data lives.
    shown = settings.model_dump(exclude={"data", "weights", "prompts"}, exclude_none=True)
    shown = {
        name: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for name, value in shown.items()
    }
    tables = {**tables, "Settings": [["Setting", "Value"], *([name, str(value)] for name, value in shown.items())]}
    template = Environment(loader=PackageLoader("invdiff", "."), autoescape=True).get_template("report.jinja")
    embedded = {heading: b64encode(file.read_bytes()).decode() for heading, file in pictures.items()}
    path.write_text(template.render(findings=findings, pictures=embedded, tables=tables), encoding="utf-8")
