"""Time every public call and command, on synthetic collections of two sizes.

    python -m bench.everything
    python -m bench.everything --modes ray --stores folder --shapes pages
    python -m bench.everything --modes --model colbert-ir/colbertv2.0

A run saves its slices, and then reports on all that are saved. `--modes` alone only reports.
"""

import argparse
import json
import tempfile
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path

import silo
from bench import everything_calls as script
from bench import scratch
from bench.everything_data import SHAPES, make, texts
from bench.everything_meter import once
from bench.report import OUT, Report
from bench.servers import BUCKET, seaweedfs

SLICES = OUT / "everything-slices"
MODES, STORES = ("process", "ray", "cli", "other"), ("folder", "s3")
_FLOOR_MS, _FLOOR_MB = 1, 16
"""Growth is taken from at least these, since less is mostly noise."""


def default_shapes(mode, store):
    if mode == "cli" or (mode, store) == ("ray", "s3"):
        return ["passages"]
    if store == "s3":  # 500 shards take minutes there.
        return ["passages", "50-shards"]
    return ["passages", "500-shards"] if mode == "ray" else [s for s in SHAPES if s != "50-shards"]


def save(mode, store, shape, sizes):
    """`sizes` are the script's runs, the largest last."""
    found = {}
    for steps in sizes:
        for name, grows, measured in steps:
            found.setdefault(name, {"grows": grows, "sizes": []})["sizes"].append(measured)
    print(f"{mode}, {store}, {shape}")
    for name, entry in found.items():
        cells = (f"{ms:10,.1f} ms {mb:6,.0f} MB" for ms, mb in entry["sizes"])
        print(f"  {name:24}", *cells, flush=True)
    SLICES.mkdir(parents=True, exist_ok=True)
    (SLICES / f"{mode}.{store}.{shape}.json").write_text(json.dumps(found), "utf-8")


def measure(mode, store, shapes, endpoint, work):
    uri = f"s3://{BUCKET}/{mode}" if endpoint else work / mode

    def data(name, divisor):
        shape = SHAPES[name]
        return make(shape, shape.documents // divisor, work / f"{name}-{divisor}")

    def steps(one):
        if mode == "cli":
            yield from script.commands(uri, endpoint, one)
            return
        yield "connect", False, connecting
        yield from script.calls(opened[0], one)
        if (mode, store) == ("process", "folder"):
            yield from script.advice(one)

    with ExitStack() as stack:
        opened, connection = [], scratch.connected(uri, endpoint, workers=2 * (mode == "ray"))
        connecting = once(lambda: opened.append(stack.enter_context(connection)))
        list(script.calls(opened[0], data("96-d", 10)))  # Loads every kernel and library.
        for name in shapes:
            save(mode, store, name, (steps(data(name, divisor)) for divisor in (10, 1)))


def _growth(entries, field, floor):
    pairs = (entry["sizes"] for entry in entries)
    return max(max(large[field], floor) / max(small[field], floor) for small, large in pairs)


def _rows(heading, columns, growth):
    """A row for each call, with its time at the large size in each of some named slices."""
    for name in dict.fromkeys(name for one in columns.values() for name in one):
        entries = {column: one[name] for column, one in columns.items() if name in one}
        times = {key: entry["sizes"][-1][0] for key, entry in entries.items()}
        row = {heading: name} | {key: ms if ms >= 1 else f"{ms:.2f}" for key, ms in times.items()}
        yield row | growth(list(entries.values()))


def report():
    saved = {tuple(p.stem.split(".")): json.loads(p.read_bytes()) for p in SLICES.glob("*.json")}

    def pick(label, modes, stores):
        keys = product(modes, stores, [*SHAPES, "none"])
        return {label.format(*key): saved[key] for key in keys if key in saved}

    def growth(entries):
        if len(entries[0]["sizes"]) < 2:
            return {"MB": entries[0]["sizes"][0][1]}
        return {
            "MB": round(max(entry["sizes"][-1][1] for entry in entries)),
            "Time ×": f"{_growth(entries, 0, _FLOOR_MS):.1f}",
            "MB ×": f"{_growth(entries, 1, _FLOOR_MB):.1f}",
            "Job ×": "≤ 10" if entries[0]["grows"] else "1",
        }

    remote = pick("{1}: {2}", ["process"], ["s3"]) | pick("{0}, {1}: {2}", ["ray"], STORES)
    out = Report("everything")
    shapes = [
        {"Shape": name, "Documents": s.documents, "Tokens each": s.tokens, "Dimensions": s.dim}
        | {"Shards": s.documents * s.tokens // s.shard_vectors if s.shard_vectors else 1}
        for name, s in SHAPES.items()
    ]
    out.table("shapes", shapes)
    for key, heading, columns in [
        ("process", "Call", pick("{2}", ["process"], ["folder"])),
        ("elsewhere", "Call", remote),
        ("commands", "Command", pick("{1}: {2}", ["cli"], STORES)),
        ("text", "Call", pick("200 texts", ["text"], ["folder"])),
    ]:
        if columns:
            out.table(key, _rows(heading, columns, growth), "Synthetic data. Times are in ms.")
    if other := pick("ms", ["other"], ["folder"]):
        out.table("other", _rows("Command", other, growth))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="By default, a few a mode.")
    parser.add_argument("--model", help="Time the calls on text too. It takes the text extra.")
    options = parser.parse_args()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="silo-bench-")))
        server = cache(lambda: stack.enter_context(seaweedfs()))
        for store, mode in product(options.stores, options.modes):
            if mode != "other":
                shapes = options.shapes or default_shapes(mode, store)
                measure(mode, store, shapes, server() if store == "s3" else None, work)
        if "other" in options.modes:
            save("other", "folder", "none", [script.other_commands()])
        if options.model:
            runs = [script.text_calls(options.model, texts(n), work / str(n)) for n in (20, 200)]
            with silo.connect(work / "first") as db:  # Loads the model.
                db.create("c", model=options.model).upsert_texts([0], texts(1))
            save("text", "folder", "none", runs)
    report()


if __name__ == "__main__":
    main()
