"""The command in processes of its own: launched by accelerate, and stopped by a signal."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import invdiff
from invdiff.backbones import mini
from tests import ROOT
from tests.brief import FLAGS, IMAGES, shorten

OPTIONS = {
    "cwd": ROOT,
    "env": os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
    "text": True,
}


def flat(weights):
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


@pytest.mark.skipif(torch.accelerator.is_available(), reason="It needs a process on each of two CPU cores.")
def test_two_processes_match_one_at_the_same_total_batch(bars, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port} --module"
    command = ["tests.brief", "fit", *FLAGS, f"--data={bars}", f"--out={tmp_path / 'two'}", "--json"]
    done = subprocess.run([sys.executable, *launch.split(), *command], capture_output=True, timeout=300, **OPTIONS)
    assert done.returncode == 0, done.stderr

    shorten(monkeypatch)
    one = invdiff.fit(**IMAGES, data=bars, out=tmp_path / "one")
    starts = {"base": flat(mini.untrained(8, 2, seed=0).state_dict())}
    starts["guidance"] = flat(one.sampler.base.build_copy(0).state_dict())
    for name, start in starts.items():
        alone, shared = (flat(load_file(tmp_path / run / f"{name}.safetensors")) for run in ("one", "two"))
        # They differ by rounding, which also shows that the work was split.
        assert 0 < (shared - alone).norm() < 0.01 * (alone - start).norm()
    # Only one process prints.
    distance = json.loads(done.stdout)["evaluation"]["metrics"]["frechet_distance"]["after"]
    assert distance == pytest.approx(one.evaluation.metrics["frechet_distance"].after, rel=0.01)


def test_a_running_command_holds_its_folder_and_ctrl_c_ends_it_cleanly(bars, tmp_path):
    command = ["--verbose", "fit", *FLAGS, "--base-steps=100000", f"--data={bars}", f"--out={tmp_path / 'run'}"]
    # A test runner in the background may ignore the signal, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([sys.executable, "-m", "invdiff_cli", *command], stderr=subprocess.PIPE, **OPTIONS)
    signal.signal(signal.SIGINT, before)
    try:
        assert process.stderr.readline().startswith("Training mini")
        with pytest.raises(invdiff.InvdiffError, match="Another process"):
            invdiff.fit(**IMAGES, data=bars, out=tmp_path / "run")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "Interrupted. The same command resumes.\n"
        assert process.returncode == 130
    finally:
        process.kill()
