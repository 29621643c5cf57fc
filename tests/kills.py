"""Kills a training run again and again, and compares it with an unbroken one.

python -m tests.kills NEW_FOLDER 20 --config=camo_unet --config.data.train=synthetic:64 --config.steps=400
"""

import random
import subprocess
import sys
import time
from pathlib import Path

from cod_jax import trees
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.saved_model import read_model


def command(workdir, arguments):
    return [sys.executable, "-m", "cod_jax", "train", f"--workdir={workdir}", *arguments]


def is_saving(run):
    return any("tmp" in path.name for path in run.checkpoints.glob("*"))


def train_with_kills(workdir, arguments, kills, seed=0):
    """Every other kill waits for a save to begin. Returns the step reached by each, and whether it cut a save."""
    rng, run, outcomes = random.Random(seed), RunFolder(workdir), []
    for index in range(kills):
        before = run.steps()[-1:]
        with subprocess.Popen(command(workdir, arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            while job.poll() is None and run.steps()[-1:] == before:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.3))
            while index % 2 == 0 and job.poll() is None and not is_saving(run):
                time.sleep(0.001)
            assert job.poll() is None, "The run ended before it could be killed."
            job.kill()
        outcomes.append((run.steps()[-1], is_saving(run)))
    subprocess.run(command(workdir, arguments), check=True, capture_output=True)
    return outcomes


def fingerprints(workdir):
    return [trees.fingerprint(trees.flatten(read_model(workdir, which).variables)) for which in ("last", "best")]


if __name__ == "__main__":
    folder, count, *arguments = sys.argv[1:]
    unbroken, killed = Path(folder, "unbroken"), Path(folder, "killed")
    subprocess.run(command(unbroken, arguments), check=True, capture_output=True)
    print("Step, and whether a save was cut:", train_with_kills(killed, arguments, int(count)))
    same = fingerprints(unbroken) == fingerprints(killed)
    print("The weights are", "identical." if same else "DIFFERENT.")
    sys.exit(not same)
