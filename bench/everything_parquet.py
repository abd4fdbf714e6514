"""Import real embeddings from Parquet, beside `upsert`, and follow memory as the rows grow.

python -m bench.everything_parquet DATA/scifact-colbert
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import silo
from bench.corpus import Corpus
from bench.everything_calls import SILO
from bench.everything_meter import command
from bench.report import Report, target
from bench.timing import timed
from silo.arrays import bounds

RUNS, MULTIPLES = 3, (1, 10, 20)
LAYOUTS = [
    ("pyarrow, pandas", "float32", "list"),
    ("pyarrow, pandas", "float16", "list"),
    ("pyarrow", "float32", "fixed-size list"),
    ("datasets", "float32", "list"),
    ("datasets", "float16", "fixed-size list"),
]


def write(path, documents, flat, writer, vector, ids=True):
    """With each library's defaults. pandas leaves them to pyarrow: one row group."""
    column = pa.FixedSizeListArray.from_arrays(flat.reshape(-1), flat.shape[1])
    column = column.cast(pa.list_(column.type.value_type)) if vector == "list" else column
    table = pa.table({"vectors": pa.ListArray.from_arrays(bounds(documents.lengths), column)})
    options = {}
    if writer == "datasets":
        options = {"use_content_defined_chunking": True, "write_page_index": True}
        options["row_group_size"] = len(table) * 100_000_000 // table.nbytes
    pq.write_table(table.append_column("id", [documents.ids]) if ids else table, path, **options)
    return path


def into_new(dim, load):
    with tempfile.TemporaryDirectory(prefix="silo-bench-") as folder, silo.connect(folder) as db:
        return timed(load, db.create("c", dim))[1]


def race(work, documents, writer, numbers, vector):
    flat, dim = documents.flat.astype(numbers, copy=False), documents.flat.shape[1]
    if not (path := work / f"{writer} {numbers} {vector}.parquet").exists():
        write(path, documents, flat, writer, vector)
    vectors = np.split(flat, bounds(documents.lengths)[1:-1])
    loads = lambda c: c.upsert(documents.ids, vectors), lambda c: c.import_files(path)
    rounds = [[into_new(dim, load) for load in loads] for _ in range(1 + RUNS)]
    upsert, imported = map(median, zip(*rounds[1:], strict=True))
    return {
        "As written by": writer,
        "Numbers": numbers,
        "A vector is a": vector,
        "Row groups": pq.read_metadata(path).num_row_groups,
        "upsert, ms": upsert,
        "import_files, ms": imported,
        "Ratio": imported / upsert,
    }


def grown(work, documents, times):
    if not (path := work / "without ids.parquet").exists():
        write(path, documents, documents.flat, "pyarrow", "list", ids=False)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        files = [Path(folder, f"{at}.parquet") for at in range(times)]
        for file in files:
            file.hardlink_to(path)
        ms, peak = command(SILO, "import", f"{folder}/c", *files)
    gigabytes = times * path.stat().st_size / 1e9
    return {"Rows": times * len(documents.ids), "GB": gigabytes, "s": ms / 1e3, "Peak MB": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Corpus)
    parser.add_argument("--work", type=Path, help="Keep the Parquet files here for the next run.")
    options, report = parser.parse_args(), Report("everything-parquet")
    with tempfile.TemporaryDirectory(prefix="silo-bench-") as folder:
        work, documents = options.work or Path(folder), options.corpus.documents
        work.mkdir(parents=True, exist_ok=True)
        times = [race(work, documents, *layout) for layout in LAYOUTS]
        report.table("time", times, f"{options.corpus.name}, into a folder. Medians of {RUNS}.")
        sizes = [grown(work, documents, each) for each in MULTIPLES]
    report.table("memory", sizes, "The whole `silo import` process, on copies of a float32 file.")
    peaks = [size["Peak MB"] for size in sizes]
    worst = max(row["Ratio"] for row in times)
    rows = [target("Import ÷ upsert, worst", worst, most=1.5)]
    for at in (1, 2):
        measure = f"Peak memory at {MULTIPLES[at]} times the rows ÷ at {MULTIPLES[at - 1]}"
        rows.append(target(measure, peaks[at] / peaks[at - 1], most=1.25))
    report.table("targets", rows)


if __name__ == "__main__":
    main()
