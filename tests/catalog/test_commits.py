"""Commits on a store that loses replies, fails or goes away."""

import itertools
import shutil
import threading
from contextlib import ExitStack, suppress
from functools import partial

import pytest

import silo
from bench.proxy import proxy
from silo.catalog import catalog
from silo.store import NotSwappedError, s3_client
from tests.model import DIM, NOW, QUERY, Model, intercepted, overtaken, vectors

ROOT_WRITES = "PUT .*silo-manifest"


@pytest.fixture(scope="module")
def shared_link(moto):
    with proxy(moto) as link:
        yield link


@pytest.fixture
def link(shared_link, monkeypatch):
    monkeypatch.setattr(s3_client, "_LONGEST_PAUSE", 0.01)
    shared_link.configure()
    return shared_link


@pytest.fixture
def remote(s3_place, link):
    with silo.connect(s3_place["uri"], endpoint_url=link.endpoint, disk=0) as db:
        model = Model(db.create("c", DIM))
        model.upsert([1, 2, 3, 4], vectors(4))
        yield db, model


def test_a_commit_whose_reply_is_lost_happens_once(remote, link):
    db, model = remote
    version = model.collection.info()["version"]
    for call in (
        lambda: model.upsert([5], [QUERY]),
        lambda: model.delete([1]),
        lambda: db.create("new", DIM),
        lambda: db.drop("new"),
    ):
        link.configure(script=["lost"], match=ROOT_WRITES)
        link.take()
        call()
        assert link.take().faults == 1
    assert model.collection.info()["version"] == version + 2
    model.check()


def test_a_store_that_keeps_failing_is_given_up_after_one_round(remote, link):
    link.configure(faults={"503": 1}, match=ROOT_WRITES)
    link.take()
    with pytest.raises(silo.UnavailableError, match=r"503.*unconfirmed"):
        remote[1].delete([1])
    assert link.take().faults == 10
    remote[1].check()


def test_a_denied_commit_is_not_called_unconfirmed(remote, link):
    link.configure(faults={"403": 1}, match=ROOT_WRITES)
    with pytest.raises(silo.UnavailableError, match="denied") as caught:
        remote[1].delete([1])
    assert "unconfirmed" not in str(caught.value)


def test_a_conflict_that_no_writer_won_is_tried_again(remote, link):
    link.configure(script=["409", "409"], match=ROOT_WRITES)
    remote[1].delete([1])
    remote[1].check()


def test_a_server_that_goes_away_before_the_commit_is_named(s3_place):
    with ExitStack() as server:
        endpoint = server.enter_context(proxy(s3_place["endpoint_url"])).endpoint
        with silo.connect(s3_place["uri"], endpoint_url=endpoint) as db:
            c = db.create("c", DIM)
            with overtaken(c, server.close), pytest.raises(silo.UnavailableError) as caught:
                c.upsert([1], [QUERY])
    assert "unreachable" in str(caught.value)
    assert "unconfirmed" not in str(caught.value)


def test_a_store_that_ignores_conditions_gets_no_collection(s3_place, link):
    link.configure(faults={"unconditional": 1})
    with silo.connect(s3_place["uri"], endpoint_url=link.endpoint) as db:
        with pytest.raises(silo.UnavailableError, match="ignores the conditions"):
            db.create("c", DIM)
        assert db.list() == []


@pytest.mark.parametrize("buried", [False, True])
def test_a_lost_reply_with_other_commits_on_top(db, rival, monkeypatch, buried):
    monkeypatch.setattr(catalog, "_COMMITS_KEPT", 2 if buried else 3)
    c = db.create("c", DIM)

    def lose(call, *_):
        call()
        rival.open("c").upsert([2], [QUERY])
        rival.open("c").delete([1])
        raise NotSwappedError(refused=False)

    with intercepted(c, "swap", lose), ExitStack() as expected:
        if buried:
            expected.enter_context(pytest.raises(silo.UnavailableError, match="unconfirmed"))
        c.upsert([1], [QUERY])
    assert c.search(QUERY).ids == [2]


def test_a_missing_object_is_damage_even_while_others_commit(db, rival, folder):
    c = db.create("c", DIM)
    c.upsert([1], [QUERY])
    next(folder.rglob("*.int8.parquet")).unlink()
    with (
        intercepted(c, "get", lambda call, *_: (rival.open("c").vacuum(), call())[1]),
        pytest.raises(silo.CorruptDataError, match="missing"),
    ):
        c.search(QUERY)


CALLS = {
    "upsert": lambda c: c.upsert([0, 11, 50, 51, 52], vectors(5, seed=1), [{"n": -1}] * 5),
    "update": lambda c: c.update([0, 11], [{"n": -1}] * 2),
    "delete": lambda c: c.delete(where={"n": {"$in": [0, 2, 4, 6, 11]}}),
    "compact": lambda c: c.compact(),
    "vacuum": lambda c: c.vacuum(NOW),
}


class CrashError(BaseException):
    """The process is gone: nothing handles this, and no later call reaches the store."""


def state(folder):
    with silo.connect(folder) as db:
        db.open("c").verify()
        return list(db.open("c").search(QUERY, k=99, select="*"))


def fail_at(step, after, crash, collection, stack):
    """Fail one of a call's store calls. Returns a list that is empty until then."""
    steps, failed, lock = itertools.count(), [], threading.Lock()

    def around(method, call, *_):
        with lock:
            if crash and failed:
                raise CrashError
            if next(steps) != step:
                return call()
            failed.append(method)
            if after:
                with suppress(NotSwappedError):
                    call()
            if crash:
                raise CrashError
            error = silo.UnavailableError("The store failed.")
            raise NotSwappedError(refused=False) if method == "swap" else error

    for method in ("get", "read", "put", "swap", "objects", "delete"):
        stack.enter_context(intercepted(collection, method, partial(around, method)))
    return failed


@pytest.mark.parametrize("crash", [False, True], ids=["error", "crash"])
@pytest.mark.parametrize("name", CALLS)
def test_a_failure_at_each_store_call_leaves_the_old_state_or_the_new(folder, name, crash):
    start, work = folder / "start", folder / "work"
    with silo.connect(start) as db:
        c = db.create("c", DIM, shard_vectors=20)
        for ids in (range(10), [10], [10], [11]):
            c.upsert(ids, vectors(len(ids), tokens=(4, 4)), [{"n": id_} for id_ in ids])
        c.delete([1])
    old = state(start)
    with silo.connect(shutil.copytree(start, work)) as db:
        CALLS[name](db.open("c"))
    new = state(work)

    for trial in itertools.count():
        shutil.rmtree(work)
        with silo.connect(shutil.copytree(start, work)) as db:
            c, allowed = db.open("c"), [old, new]
            with ExitStack() as stack, suppress(silo.UnavailableError, CrashError):
                failed = fail_at(trial // 2, trial % 2, crash, c, stack)
                CALLS[name](c)
                allowed = [new]
            assert state(work) in allowed, (trial, failed)
            if not failed:
                break
            if not crash:
                CALLS[name](c)
                c.vacuum(NOW)
                assert state(work) == new
                assert sorted(path.name for path in work.glob("c/data/*")) == c.verify().objects
    assert trial >= 10


def test_a_delete_that_loses_a_race_reads_its_generators_once(db, rival):
    collection = db.create("c", DIM)
    collection.upsert(range(10), vectors(10))
    with overtaken(collection, lambda: rival.open("c").upsert([10], vectors(1))):
        assert collection.delete(where={"id": {"$nin": iter(range(9))}}) == 2
    assert len(collection) == 9
