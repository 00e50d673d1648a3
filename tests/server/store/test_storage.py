"""Opening, migrating, copying and ageing a database."""

import socket
import sqlite3
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from rlvitals.protocol import signals
from rlvitals_server.errors import UserError
from rlvitals_server.store import copying
from rlvitals_server.store.database import Database
from rlvitals_server.store.series import writing
from rlvitals_server.store.series.layout import LEAF_POINTS
from rlvitals_server.store.tables import Base
from rlvitals_server.upkeep import Upkeep
from support.alarms import Alarms, add_webhook
from support.servers import LocalApi
from support.trainers import FakeTrainer

Mount = namedtuple("Mount", "mountpoint fstype opts")


def test_the_migrations_make_exactly_the_tables_in_the_code(api):
    with api.services.database.read() as session:
        context = MigrationContext.configure(session.connection(), opts={"compare_type": True})
        assert compare_metadata(context, Base.metadata) == []


def test_a_database_from_a_newer_release_is_refused_untouched(database_url, tmp_path):
    with closing(Database.open(database_url)) as database:
        with database.write() as session:
            session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        database.close()
        before = {file: file.read_bytes() for file in tmp_path.glob("vitals.db*")}
        for journal in ("auto", "rollback"):
            with pytest.raises(UserError, match="newer rlvitals"):
                Database.open(database_url, journal)
        assert {file: file.read_bytes() for file in tmp_path.glob("vitals.db*")} == before
        with database.read() as session:
            assert session.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def test_on_a_network_disk_sqlite_has_no_log_and_one_machine(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path / 'vitals.db'}"

    def journal(database):
        with closing(database), database.read() as session:
            return session.scalar(text("PRAGMA journal_mode"))

    mounts = [Mount(tmp_path.anchor, "ext4", "rw"), Mount(f"{tmp_path}-other", "nfs4", "rw")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert journal(Database.open(url)) == "wal"
    mounts.append(Mount(str(tmp_path.resolve()), "nfs4", "rw"))
    with pytest.raises(UserError, match=r"network disk \(nfs4\)"):
        Database.open(url, "wal")
    here, this_host = Database.open(url), socket.gethostname()
    monkeypatch.setattr(socket, "gethostname", lambda: "node-2")
    with pytest.raises(UserError, match=f"{this_host} has it"):
        Database.open(url)
    assert journal(here) == "delete"
    assert journal(Database.open(url)) == "delete"


def test_a_backup_taken_under_load_restores_into_either_database(api, tmp_path, postgres_cluster):
    add_webhook(api, "http://127.0.0.1:9/")
    Alarms(api, "troubled").fire("stalled")
    trainer, file = FakeTrainer(api), tmp_path / "a b?#.db"
    trainer.send([0], {"x": [np.nan]})
    address = api.services.settings.db
    with ThreadPoolExecutor() as pool:
        copy, sent = pool.submit(copying.back_up, address, "auto", file), 1
        while not copy.done():
            trainer.send(np.arange(sent, sent + 5000), {"x": np.arange(sent, sent + 5000)})
            sent += 5000
        copy.result()
    with pytest.raises(UserError, match="never overwrites"):
        copying.back_up(address, "auto", file)
    with pytest.raises(UserError, match="not empty"):
        copying.restore(file, address, "auto")
    on_sqlite = api.services.database.is_sqlite
    other = postgres_cluster.new_database() if on_sqlite else f"sqlite:///{tmp_path / 'other.db'}"
    copying.restore(file, other, "auto")
    with LocalApi(other) as restored:
        plot = restored.of("run", "series", name="x")
        assert sum(plot["count"]) == restored.run("run")["step"] + 1 and plot["nonfinite"][0] == 1
        assert restored.items("troubled", "alerts") == api.items("troubled", "alerts")
        assert restored.get("webhooks") == api.get("webhooks")
        assert FakeTrainer(restored, "new").end()["run"]["id"] == 3


def test_a_backup_is_read_from_a_path_that_begins_like_a_share(tmp_path):
    url, backup = f"sqlite:///{tmp_path / 'vitals.db'}", tmp_path / "100% σ.db"
    Database.open(url).close()
    copying.back_up(url, "auto", backup)
    copying.restore(Path(f"/{backup}"), f"sqlite:///{tmp_path / 'other.db'}", "auto")
    assert (tmp_path / "other.db").exists()


def test_retention_keeps_summaries_episodes_recent_points_and_those_near_alerts(
    database_url, monkeypatch
):
    size = 8 * LEAF_POINTS
    monkeypatch.setattr(writing, "MOST_LIVE_POINTS", 3 * size)  # only what is in chunks ages
    steps, values = np.arange(size), np.sin(np.arange(size))
    values[100] = 1e6
    with LocalApi(database_url) as api:
        run = Alarms(api)
        for first in (0, size):
            run.trainer.send(steps + first, {"dense": values, signals.EPISODE_LENGTH: steps + 1})
            run.trainer.send([first + size - 1], {signals.WALL_TIME: [api.now()]})
            api.time += 5 * 86_400
        run.trainer.send(steps[:100] + 2 * size, {"dense": values[:100]})
        run.step = 5 * LEAF_POINTS
        run.fire("stalled")
        whole = api.of("run", "series", name="dense", max_points=16)
        Upkeep(api.services).round()
        assert len(api.points("run", "dense")[0]) == 2 * size + 100  # off by default
        api.services.settings.retention_days = 7
        Upkeep(api.services).round()
        kept = {step // LEAF_POINTS for step in api.points("run", "dense")[0]}
        assert kept == {3, 4, 5, 6, *range(8, 17)}
        assert len(api.points("run", signals.EPISODE_LENGTH)[0]) == 2 * size
        aged = api.of("run", "series", name="dense", max_points=16)
        assert (aged["max"][0], sum(aged["count"])) == (1e6, sum(whole["count"]))


def test_a_full_disk_loses_nothing_and_makes_no_run_lost(make_api):
    api = make_api()
    upkeep, trainer = Upkeep(api.services), FakeTrainer(api)
    trainer.send([0], {"x": [0]})
    values = np.random.default_rng(0).normal(size=50_000)
    record = trainer.record(np.arange(1, 50_001), {"x": values})

    def limit_pages(count):
        with api.services.database.write() as session:
            session.execute(text(f"PRAGMA max_page_count={count}"))

    limit_pages(1)
    for _ in range(30):
        api.time += 1
        assert api.send(record).status_code == 503
        upkeep.round()
    assert (api.run("run")["status"], api.run("run")["step"]) == ("running", 0)
    limit_pages(2**30)
    assert api.send(record).status_code == 200
    assert api.points("run", "x")[1] == [0, *values]


def test_two_servers_that_each_get_every_batch_give_the_alerts_of_one(postgres_cluster, make_api):
    url, alone = postgres_cluster.new_database(), make_api()
    with ThreadPoolExecutor() as pool, LocalApi(url) as first, LocalApi(url) as second:
        trainer, servers = FakeTrainer(alone), (alone, first, second)
        records = []
        for steps in np.arange(1, 2001).reshape(10, -1):
            norms = np.where(steps < 1900, np.exp(np.maximum(steps - 1000, 0) / 40), np.nan)
            records.append(trainer.record(steps, {signals.GRAD_NORM: norms}))
        records.append(trainer.record(events=[("exception", 2000, {"type": "ValueError"})]))
        for api in servers[:2]:
            add_webhook(api, "http://127.0.0.1:9/")
        for record in records:
            replies = [pool.submit(api.send, record) for api in servers]
            assert all(reply.result().is_success for reply in replies)
        assert second.items("run", "alerts") == alone.items("run", "alerts") != []
        assert sum(second.of("run", "series", name=signals.GRAD_NORM)["count"]) == 2000
        outboxes = [api.get("webhooks/1/deliveries")["items"] for api in (alone, second)]
        assert [m["alert_ids"] for m in outboxes[0]] == [m["alert_ids"] for m in outboxes[1]]


def test_a_file_that_is_no_database_is_refused_in_one_line(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but long enough to look like a header")
    with pytest.raises(UserError, match=r"cannot open .*: file is not a database$"):
        Database.open(f"sqlite:///{tmp_path / 'notes.db'}")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE things (x)")
    with pytest.raises(UserError, match="not an rlvitals database"):
        copying.restore(tmp_path / "other.db", f"sqlite:///{tmp_path / 'new.db'}", "auto")
    assert not (tmp_path / "new.db").exists()


def test_prometheus_can_read_the_metrics(api):
    name = 'a "run"\\\n'
    add_webhook(api, "http://127.0.0.1:9/")
    run = Alarms(api, name)
    run.trainer.send([7], {"my/loss": [-np.inf]})
    run.fire("stalled")
    FakeTrainer(api, "over").end()
    reply = api.http.get("/metrics")
    assert reply.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    samples = {
        (sample.name.removeprefix("rlvitals_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }
    assert samples["run_value", "default", name, "my/loss"] == -np.inf
    assert samples["run_step", "default", name] == 7
    assert (samples["runs", "finished"], samples["webhook_pending", "1"]) == (1, 1)
    assert samples["open_alerts", "warning"] >= 1 and samples["ingest_points_total",] == 2
    assert "over" not in {label for key in samples for label in key}
