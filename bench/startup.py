"""How long the command line takes to answer, from a new process to its exit.

    python -m bench.startup EMBEDDINGS_FOLDER

A search is set against the least that any such program pays: importing NumPy, Arrow and Numba,
and loading one compiled kernel from Numba's cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import silo
from bench.corpus import Corpus
from bench.report import Report, target
from bench.timing import race

FLOOR = """
import numba, numpy, pyarrow

@numba.njit(cache=True)
def total(values):
    found = 0.0
    for value in values:
        found += value
    return found

total(numpy.ones(8))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Corpus)
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    command, documents = Path(sys.executable).with_name("silo"), args.corpus.documents
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with silo.connect(folder) as db:
            db.create("c", args.corpus.dim).upsert(documents.ids, documents.vectors)
        np.save(folder / "query.npy", args.corpus.queries.vectors[0])
        (folder / "floor.py").write_text(FLOOR)
        search = [command, "search", folder / "c", "--vectors", folder / "query.npy"]
        commands = {
            "help": [command, "--help"],
            "floor": [sys.executable, folder / "floor.py"],
            "--vectors": search,
            "--vectors --json": [*search, "--json"],
        }
        assert len(json.loads(subprocess.check_output([*search, "--json"]))["hits"]) == 10
        runs = {name: partial(subprocess.check_output, line) for name, line in commands.items()}
        times = race(runs, args.runs, warm_ups=1)
    rows = [target("`silo --help`, s", times["help"] / 1e3, most=0.3)]
    rows.append({"Measure": "The floor, s", "Measured": times["floor"] / 1e3})
    for name in ("--vectors", "--vectors --json"):
        rows.append({"Measure": f"`silo search {name}`, s", "Measured": times[name] / 1e3})
        rows.append(target("over the floor", times[name] / times["floor"], most=1.5))
    note = (
        f"Medians of {args.runs} runs taken in turn, on {args.corpus.name} "
        f"({len(documents.flat):,} vectors) in a folder, with files in the page cache."
    )
    Report("startup").table("commands", rows, note)


if __name__ == "__main__":
    main()
