"""Install the last commit as a wheel and from a git URL, each in a new environment, and use it outside the checkout.

python -m benchmarks.installs
"""

import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parent.parent
COMMANDS = (
    "demo --out demo",
    "fit --task timeseries --backbone timegrad --holdout-domain 3 --base-steps 50 --steps 10 --test-from 2014-12-01"
    " --out series",
    "forecast series --out forecast.nc",
)
RESULTS = ("demo/report.html", "demo/guidance.safetensors", "series/report.html", "forecast.nc")


def run(*command, cwd):
    # PYTHONPATH could lead back to the checkout.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_wheel(scratch):
    """From a new clone, so that no stale build folder can fill a gap."""
    run("git", "clone", "--quiet", ROOT, "clone", cwd=scratch)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone", cwd=scratch)
    (wheel,) = scratch.glob("*.whl")
    tracked = run("git", "ls-files", "invdiff", "cli", cwd=scratch / "clone").splitlines()
    wanted = {f"invdiff_{name}" if name.startswith("cli/") else name for name in tracked} | {"invdiff/py.typed"}
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != wanted:
        sys.exit(f"The wheel lacks {sorted(wanted - held)}, and should not hold {sorted(held - wanted)}.")
    print(f"The wheel holds the packages' {len(held)} files, py.typed among them, and nothing else.", flush=True)
    return wheel


def try_install(source, folder):
    venv.create(folder / "venv", with_pip=True)
    torch = f"torch=={version('torch').partition('+')[0]}"
    run(folder / "venv/bin/pip", "install", "--quiet", "--no-compile", torch, source, cwd=folder)
    for command in COMMANDS:
        print(run(folder / "venv/bin/invdiff", *command.split(), cwd=folder), flush=True)
    if missing := [name for name in RESULTS if not (folder / name).is_file()]:
        sys.exit(f"The install from {source} did not write {missing}.")
    print(f"The install from {source} works.", flush=True)


def main():
    with TemporaryDirectory() as name:
        scratch = Path(name)
        try_install(build_wheel(scratch), scratch / "wheel")
        try_install(f"git+{(scratch / 'clone').as_uri()}", scratch / "git")


if __name__ == "__main__":
    main()
