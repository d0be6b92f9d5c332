"""The command that would fix a finding."""

import shlex
from pathlib import Path
from typing import Any

from invdiff.data.examples import SAMPLES_PER_VALUE
from invdiff.findings.account import Reported
from invdiff.findings.sentences import forcing_option


def shown_path(value: object, private: bool) -> str:
    """Paths start at the working folder. One that lies elsewhere is cut to its name if it is to stay `private`."""
    if not (isinstance(value, str) and (path := Path(value)).is_absolute()):
        return str(value)
    here = Path.cwd().resolve()
    if path.is_relative_to(here) and here.name:
        return f"./{path.relative_to(here)}"
    return f"./{path.name}" if private else value


def fix_command(finding: Reported, options: dict[str, Any], fixed: bool, private: bool) -> str:
    """`options` are those of a fit like the run. With `fixed` prompts, naming the attribute would override them."""
    options = dict(options)
    if not (finding.requested or (finding.environment and fixed)):
        options |= {"environments": forcing_option(finding)[1:] or options.get("environments"), "shares": None}
    words = ["invdiff", "fit"]
    for name, value in options.items():
        flag = "--attribute" if name == "attributes" else f"--{name.replace('_', '-')}"
        if isinstance(value, dict):
            value = ",".join(f"{key}={share:g}" for key, share in value.items())
        for one in value if isinstance(value, list) else [] if value is None else [value]:
            words += [flag] if one is True else [flag, shown_path(one, private)]
    return shlex.join(words)


def advice(finding: Reported) -> str:
    """What to know before running the command."""
    table = finding.table
    if not finding.free:
        return "To force a balance, if every prompt can really take every value:"
    if (table.sum() - table.amax(1).sum()) < SAMPLES_PER_VALUE:
        return "A guide learns from exceptions, and there are hardly any. Add some, and then:"
    return "To balance it:"


def needs_fixing(finding: Reported) -> bool:
    return finding.status == "tied" or finding.lean is not None
