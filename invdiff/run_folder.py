"""The run folder's format: which files it has, and its manifest."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from invdiff.errors import InvdiffError

FORMAT_VERSION = 3
# Versions 2 and 3 only added tasks, and fields that have defaults.
READABLE_VERSIONS = (1, 2, 3)
MANIFEST = "run.json"
BASE_SAMPLES = "base-samples"
LORA_FILE = "pytorch_lora_weights.safetensors"
MODEL_FILES = ("base.safetensors", "guidance.safetensors", "environments.csv")
TASK_FILES = {
    "audit": ("environments.csv",),
    "image": (*MODEL_FILES, "environments.safetensors", "samples.png", "environments.png"),
    "pretrained": (*MODEL_FILES, "environments.safetensors", "samples.png", "environments.png"),
    "table": (*MODEL_FILES, "environments.safetensors", "samples.png"),
    "timeseries": (*MODEL_FILES, "forecasts.png"),
    "timeseries-study": ("domains.png",),
}
StrPath = str | os.PathLike[str]


def own_files(folder: Path) -> set[str]:
    """What the run in `folder` wrote there. Anything else is the user's."""
    if not (folder / MANIFEST).exists():
        return set()
    common = {MANIFEST, "metrics.json", "report.html"}
    try:
        manifest = read_manifest(folder)
        settings, files = manifest["settings"], TASK_FILES[manifest["task"]]
    except (InvdiffError, KeyError):
        return common.union(*TASK_FILES.values())
    optional = {BASE_SAMPLES: settings.get("prompts"), LORA_FILE: settings.get("lora_rank") and manifest.get("guide")}
    return common.union(files, filter(optional.get, optional))


@contextmanager
def reading(path: Path, advice: str = "") -> Iterator[Path]:
    try:
        yield path
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError):
        raise InvdiffError(f"{path} is missing or damaged. {advice}".strip()) from None


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=2, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InvdiffError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    try:
        contents = json.loads(path.read_bytes())
        version = contents.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InvdiffError(f"{path} is damaged.") from None
    if version not in READABLE_VERSIONS:
        raise InvdiffError(
            f"{folder} has format version {version}, and this invdiff reads up to {FORMAT_VERSION}. Upgrade invdiff."
        )
    return contents
