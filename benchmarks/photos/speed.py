"""An audit's stages, timed. Run it alone, after `finding` has filled the cache."""

import os
import shutil
import time
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import torch
from PIL import Image

from benchmarks.photos.sets import as_folder, audited, read
from benchmarks.workloads import run_command
from invdiff.encoders.words.encoder import AT_ONCE, Encoder
from invdiff.settings.images import DEFAULT_ENCODER
from invdiff.tasks.image.looking import content_key

EMBEDDED = 128
SIZES = (5000, 25_000, 100_000)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def embedding_rates(paths):
    from transformers import AutoModel, AutoProcessor

    model, processor = AutoModel.from_pretrained(DEFAULT_ENCODER), AutoProcessor.from_pretrained(DEFAULT_ENCODER)

    @torch.no_grad()
    def plain():
        for start in range(0, len(paths), AT_ONCE):
            pictures = [Image.open(path).convert("RGB") for path in paths[start : start + AT_ONCE]]
            model.get_image_features(**processor(images=pictures, return_tensors="pt"))

    encoder = Encoder(DEFAULT_ENCODER)
    assert encoder.clip.key
    with TemporaryDirectory() as empty, patch.dict(os.environ, INVDIFF_CACHE=empty):
        ours = timed(lambda: encoder.pictures(paths, list(map(content_key, paths))))
    theirs = timed(plain)
    rates = {"pictures a second": len(paths) / ours, "plain transformers, float32": len(paths) / theirs}
    return {"case": "embedding", **rates, "ratio": theirs / ours}


def from_embeddings(table, folder):
    """From when the encoder hands its embeddings over until the run is written."""
    handed, pictures = [], Encoder.pictures

    def noting(*arguments):
        embeddings = pictures(*arguments)
        handed.append(time.perf_counter())
        return embeddings

    with patch.object(Encoder, "pictures", noting):
        audited(table, folder)
    return {"case": f"{len(table):,} embeddings to findings", "seconds": time.perf_counter() - handed[0]}


def command(case, folder, *flags):
    done = run_command("audit", folder / "data", f"--out={folder / 'run'}", "--overwrite", *flags).checked()
    return {"case": case, "seconds": done.seconds, "GB": done.memory / 1e9}


def run(options):
    sets = [read(options.data / name) for name in ("sd_occupations", "waterbirds_rebuilt", "bar")]
    pool, folder, records = pd.concat(sets), options.out / "speed", []
    for seed in range(options.seeds):
        records.append(embedding_rates(list(pool.path.sample(EMBEDDED, random_state=seed))))
        records.append(from_embeddings(pool.sample(SIZES[0], random_state=seed), folder))
        words = f"--environments=place=somewhere dry {os.getpid() + seed}|somewhere wet {os.getpid() + seed}"
        records.append(command(f"{SIZES[0]:,} cached pictures, other words", folder, words))
    # Larger sets repeat the pictures, so they time all but the encoder, which takes one batch at a time.
    for size in SIZES:
        as_folder(pool.sample(size, replace=True, random_state=0), folder / "data")
        records.append(command(f"{size:,} cached pictures", folder))
    shutil.rmtree(folder)
    return pd.DataFrame(records)
