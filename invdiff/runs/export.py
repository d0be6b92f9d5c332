"""`invdiff export`: a run's guide and a model card, with no training sample, file name or path."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from invdiff.errors import InvdiffError
from invdiff.runs.folder import ENVIRONMENT_LORA, GUIDE_FILE, LORA_FILE, WILDCARD_FILE, own_files, write_manifest
from invdiff.runs.overlaps import check_apart
from invdiff.runs.places import is_path, mapped
from invdiff.runs.run import Run
from invdiff.runs.workspace import new_folder
from invdiff.settings.paths import StrPath

SHARED_FILES = ("base.safetensors", "guidance.safetensors", LORA_FILE, GUIDE_FILE, WILDCARD_FILE)
WITHHELD = "(withheld)"
WITHOUT_INVDIFF = f"Without invdiff: for each picture, pick one of the prompt's options in `{GUIDE_FILE}` by its share."
USES = {
    "pretrained": 'run = invdiff.load("FOLDER")  # backbone= says where the base model is, if it is a folder\n'
    "run.attach(pipeline)",
    "image": 'images = invdiff.load("FOLDER").sample(num=4)',
    "table": 'rows = invdiff.load("FOLDER").sample(num=4)',
    "timeseries": 'samples = invdiff.load("FOLDER").forecast("history.csv")',
}


def without(value: Any, names: Mapping[str, str]) -> Any:
    """Any JSON value, with each of these file names in its texts changed for its stand-in."""
    if isinstance(value, dict):
        return {without(key, names): without(one, names) for key, one in value.items()}
    if isinstance(value, list):
        return [without(one, names) for one in value]
    for name in sorted(names, key=len, reverse=True) if isinstance(value, str) else ():
        value = value.replace(name, names[name])
    return value


def as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~$])", r"\\\1", " ".join(text.split()))


def model_card(
    manifest: dict[str, Any], paragraphs: list[str], tables: dict[str, list[list[str]]], has_base: bool
) -> str:
    model = manifest["settings"]["backbone"]
    model = as_markdown(Path(model).name if Path(model).is_absolute() else model)
    lines = [
        f"# An invdiff guide for {model}",
        "",
        "```python",
        "import invdiff",
        "",
        USES[manifest["task"]],
        "```",
        "",
    ]
    if GUIDE_FILE in manifest.get("guide_files", ()):
        lines += [WITHOUT_INVDIFF, ""]
    lines += ["## Findings", "", *(f"- {as_markdown(one)}" for one in paragraphs), ""]
    for heading, (header, *rows) in tables.items():
        cells = [list(map(as_markdown, header)), ["---"] * len(header), *(list(map(as_markdown, row)) for row in rows)]
        lines += [f"## {as_markdown(heading)}", "", *(f"| {' | '.join(row)} |" for row in cells), ""]
    held = "the guide and its base model" if has_base else "the guide, but not its base model"
    lines.append(
        f"This folder holds {held}. It holds no training sample, but trained weights can memorise some. "
        "Any prompts that it lists come from the training captions."
    )
    return "\n".join(lines) + "\n"


def export_run(run: Run[Any], out: StrPath) -> Path:
    check_apart(out, run.inputs)
    paragraphs, tables = list(dict.fromkeys([*run.headline(), *run.findings])), run.tables()
    weights = {name for name in own_files(run.path) if name in SHARED_FILES or ENVIRONMENT_LORA.fullmatch(name)}
    if not run.has_guide and "base.safetensors" not in weights:
        raise InvdiffError(f"{run.path} holds no guide, so there is nothing to export.")
    manifest, metrics = (
        run.manifest.model_dump() | {"exported": True},
        json.loads((run.path / "metrics.json").read_bytes()),
    )
    if "guide_files" in manifest:
        manifest["guide_files"] = [name for name in manifest["guide_files"] if name in weights]
    names = dict.fromkeys(filter(None, [metrics.get("attrs", {}).get("file")]), WITHHELD)

    def withhold(name: str, value: Any) -> Any:
        # The models are needed to sample, so they keep their names.
        if not is_path(name, value) or name in ("backbone", "embedding", "text_model"):
            return value
        if name != "environments":
            return WITHHELD
        # Findings are named after these files, and each must keep a name of its own.
        stand_in = f"(file {run.manifest.settings.named_environments.index(value) + 1})"
        names.setdefault(Path(value).name, stand_in)
        return stand_in

    manifest["settings"] = mapped(manifest["settings"], withhold)
    for finding in (manifest.get("account") or {}).get("findings", ()):
        finding.update(typical=[], exceptions=[])
    settings, prompts = manifest.pop("settings"), {key: manifest.pop(key) for key in manifest.keys() & {"prompts"}}
    manifest = without(manifest, names) | prompts | {"settings": settings}
    card = model_card(manifest, without(paragraphs, names), without(tables, names), "base.safetensors" in weights)

    with new_folder(out, ("export", run.path.resolve())) as (scratch, _):
        for name in weights:
            shutil.copyfile(run.path / name, scratch / name)
        (scratch / "metrics.json").write_text(json.dumps(without(metrics, names), indent=2) + "\n", encoding="utf-8")
        (scratch / "README.md").write_text(card, encoding="utf-8")
        write_manifest(scratch, manifest, home=None)
    return Path(out).expanduser()
