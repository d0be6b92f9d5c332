"""environments.csv: written for people to read, and read back once they have corrected it."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from invdiff.data.examples import Examples, column_factor
from invdiff.environments import Environments, Factor
from invdiff.environments.tables import environment_table
from invdiff.errors import InvdiffError, some_of
from invdiff.readers.metadata import read_metadata
from invdiff.readers.text import FORMULA, as_cell, from_cell, tidy


def write_environments(
    path: Path,
    examples: Examples,
    environments: Environments,
    wanted: list[float] | None = None,
    kept: Sequence[int] = (),
) -> None:
    table = environment_table(environments, examples.data.prompts, wanted, kept)
    table["environment"] = table["environment"].map(as_cell)
    # With ./ in front, a file name is no formula and still names its file.
    table.insert(0, "file_name", [as_cell(f"./{name}" if FORMULA.match(name) else name) for name in examples.names])
    table.to_csv(path, index=False, float_format="%.4g")


def read_environments(path: Path, names: Sequence[str]) -> Factor:
    if not path.is_file():
        raise InvdiffError(f"There is no file {path}. --environments takes a count, a column or a CSV file.")
    table = read_metadata(path)
    if "environment" not in table:
        raise InvdiffError(f"{path} needs the columns file_name and environment.")
    table.index = [str(PurePosixPath(from_cell(name).replace("\\", "/"))) for name in table["file_name"]]
    faults = {
        "lists these more than once": table.index[table.index.duplicated()],
        "lists samples that the data lacks": table.index.difference(names),
    }
    for fault, rows in faults.items():
        if len(rows):
            raise InvdiffError(f"{path} {fault}: {some_of(list(rows))}.")
    values = table["environment"].reindex(names, fill_value="")
    return column_factor(path.name, [tidy(from_cell(one)) for one in values])
