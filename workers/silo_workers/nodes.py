"""The nodes of the Ray that this process has joined."""

from typing import Any

from silo.errors import UnavailableError


def nodes() -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are alive, and those among them that have a CPU, in order of id."""
    import ray

    alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}  # type: ignore[no-untyped-call]
    working = {
        id_: alive[id_] for id_ in sorted(alive) if alive[id_]["Resources"].get("CPU", 0) >= 1
    }
    if not working:
        raise UnavailableError("The Ray cluster has no node with a CPU. Add one, and try again.")
    return alive, working
