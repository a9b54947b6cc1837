"""Write batches.zip: a batch of each preset, saved between ask and tell.

Usage, with esker 0.2.0, in tests/: python -m compatibility.stored.write_batches
"""

import tempfile
import zipfile
from pathlib import Path

import numpy as np

import esker

ARCHIVE_PATH = Path(__file__).with_name("batches.zip")
PRESETS = ["cma", "sep-cma", "cem", "snes", "pgpe", "icem", "mppi", "one-plus-one"]
CENTERS = np.array([[[0.5, 0.0]], [[-1.0, 1.0]]])
GENERATION_COUNT = 3


def advance_batch(batch, generation_count):
    for _ in range(generation_count):
        points = batch.ask()
        batch.tell(points, ((points - CENTERS) ** 2).sum(axis=-1))


def main():
    from esker_plugins.samplers import gaussian  # the path in the release that writes them

    gaussian.BUFFER_SIZE = 64
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(ARCHIVE_PATH, "w", zipfile.ZIP_LZMA) as archive,
    ):
        for preset in PRESETS:
            x0 = np.full((2, 2), 2.0)
            batch = esker.BatchOptimizer(x0, 0.5, strategy=preset, bounds=(-3, 3), seed=1)
            advance_batch(batch, GENERATION_COUNT)
            batch.ask()
            batch.save(path := Path(directory, preset))
            archive.write(path, preset)


if __name__ == "__main__":
    main()
