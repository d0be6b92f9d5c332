"""Results kept on disk, so that a benchmark can be stopped and resumed, and spread over processes."""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch


def remembered(path, compute):
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(result))
        partial.replace(path)
    return json.loads(path.read_text())


def gather(measure, jobs, workers):
    """The records of `measure(job)` for all jobs, from processes of one thread each."""
    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        return [record for records in pool.map(measure, jobs) for record in records]
