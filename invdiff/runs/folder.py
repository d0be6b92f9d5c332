"""The run folder's format: which files it has, and its manifest."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from invdiff.errors import InvdiffError, reading
from invdiff.readers.text import are_plain
from invdiff.runs.places import found, hidden

FORMAT_VERSION = 6
# Each version added tasks, or fields that have defaults. Before 4, paths were absolute and had no `places`.
READABLE_VERSIONS = range(1, FORMAT_VERSION + 1)
MANIFEST = "run.json"
BASE_SAMPLES = "base-samples"
LORA_FILE = "pytorch_lora_weights.safetensors"
GUIDE_FILE, WILDCARD_FILE, EXCEPTIONS_FILE = "guide.json", "wildcards.txt", "exceptions.safetensors"
# Only some guides have these, so the manifest lists them.
GUIDE_FILES = (GUIDE_FILE, WILDCARD_FILE, EXCEPTIONS_FILE)
ENVIRONMENT_LORA = re.compile(r"environment(-\d+)+\.safetensors")
COMMON_FILES = (MANIFEST, "metrics.json", "report.html")
MODEL_FILES = ("base.safetensors", "guidance.safetensors", "environments.csv")
TASK_FILES = {
    "audit": ("environments.csv",),
    "image": (*MODEL_FILES, "environments.safetensors", "samples.png", "environments.png"),
    "pretrained": (*MODEL_FILES, "environments.safetensors", "samples.png", "environments.png"),
    "table": (*MODEL_FILES, "environments.safetensors", "samples.png"),
    "timeseries": (*MODEL_FILES, "forecasts.png"),
    "timeseries-study": ("domains.png",),
}
# The --task that makes each kind of run.
MADE_BY = {"audit": "image", "pretrained": "image", "timeseries-study": "timeseries"}


def files_of(task: str, settings: Mapping[str, Any], guided: bool = True) -> set[str]:
    """The files of such a run, but for its base samples."""
    files = {*COMMON_FILES, *TASK_FILES[task]}
    if task == "pretrained" and not settings.get("base_steps"):
        files.remove("base.safetensors")
    return files | ({LORA_FILE} if settings.get("lora_rank") and guided else set())


def own_files(folder: Path) -> set[str]:
    """What the run in `folder` wrote there. Anything else is the user's."""
    if not (folder / MANIFEST).exists():
        return set()
    manifest = read_manifest(folder)
    with reading(folder / MANIFEST):
        settings = manifest["settings"]
        files = files_of(manifest["task"], settings, bool(manifest.get("guide")))
        files |= {
            one for one in manifest.get("guide_files", ()) if one in GUIDE_FILES or ENVIRONMENT_LORA.fullmatch(one)
        }
        count = len(settings.get("prompts") or ()) * (settings.get("num") or 0)
    # Before format 4, it was always a CSV file.
    as_lines = count and not are_plain(settings["prompts"]) and (folder / BASE_SAMPLES / "metadata.jsonl").exists()
    table = "metadata.jsonl" if as_lines else "metadata.csv"
    for path in (folder / BASE_SAMPLES).glob("*") if count else ():
        numbered = re.fullmatch(r"(\d{6,})\.png", path.name)
        if (numbered and int(numbered[1]) < count) or path.name == table:
            files.add(f"{BASE_SAMPLES}/{path.name}")
    return files


def stamp(folder: Path) -> tuple[int, int] | None:
    """It changes when another fit takes the folder, and not when a run is measured."""
    with suppress(OSError):
        status = (folder / "guidance.safetensors").stat()
        return status.st_ino, status.st_mtime_ns
    return None


def check_unchanged(folder: Path, opened: tuple[int, int] | None) -> None:
    if stamp(folder) != opened:
        raise InvdiffError(f"{folder} no longer holds this run: it was replaced or moved. Open it with invdiff.load.")


def write_manifest(folder: Path, contents: dict[str, Any], home: Path | None) -> None:
    """`home` is where the run will be. Without one, paths keep only their names."""
    settings, places = hidden(contents["settings"], home)
    whole = {"format_version": FORMAT_VERSION, **contents, "settings": settings, "places": places}
    (folder / MANIFEST).write_text(json.dumps(whole, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InvdiffError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    try:
        contents = json.loads(path.read_bytes())
        version = contents.pop("format_version")
    except ValueError, KeyError, TypeError, AttributeError:
        raise InvdiffError(f"{path} is damaged, or is not invdiff's.") from None
    if version not in READABLE_VERSIONS:
        raise InvdiffError(
            f"{folder} has format version {version}, and this invdiff reads up to {FORMAT_VERSION}. Upgrade invdiff."
        )
    if places := contents.pop("places", None):
        with reading(path):
            contents["settings"] = found(contents["settings"], places, folder)
    return contents
