"""Runs, their attempts and their events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from rlvitals.protocol import signals, wire
from rlvitals_server.analysis.rules.learning import Learning, Measure
from rlvitals_server.api import common
from rlvitals_server.api.common import Cursor, Id, Limit, Page, Problem, Server, Text
from rlvitals_server.shapes import Number, Status, headline_of, json_number, moment, standing_of
from rlvitals_server.store import parents, run_list, runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.groups import final_reward
from rlvitals_server.store.tables import Run

router = APIRouter(tags=["runs"])

Health = Literal["ok", "info", "warning", "critical"]
HEALTH: tuple[Health, ...] = ("ok", "info", "warning", "critical")


class ParentOut(BaseModel):
    id: int
    name: str
    step: int = Field(description="Its run step when it had those weights")


class RunOut(BaseModel):
    id: int
    project: str
    name: str
    group: str | None
    tags: list[str]
    seed: int | None
    trial: int | None = Field(description="Its number in a search for hyperparameters")
    parent: ParentOut | None = Field(description="The run whose weights it started from")
    status: Status
    step: int = Field(description="The run step, which grows across restarts")
    health: Health = Field(description="The severity of the worst open alert")
    verdict: str = Field(description="One line on what is wrong; empty if no alarm is open")
    learning: Learning
    measure: Measure | None = Field(description="What `learning` is judged by")
    dipping: bool = Field(description="It is `improving`, but most of its gain is lost for now")
    headline: str = Field(description="Whether it is learning, and how its checks came out")
    algorithm: str | None
    env: str | None
    source: str | None = Field(description="What sent the data: an integration, run, import, ...")
    started: datetime
    last_seen: datetime
    total_steps: int | None = Field(description="The run step at which training means to end")
    steps_per_second: float | None
    seconds_left: float | None
    restarts: int
    reward: Number | None = Field(description="The last logged, or the latest episodes' mean")
    evaluation_reward: Number | None = Field(description="The mean of its newest evaluation")
    sparkline: list[Number] = Field(description="Mean rewards, from start to now")
    dropped_points: int = Field(description="Points that the trainer had to give up")
    revision: int = Field(description="Grows when the run's points, events or alerts change")


class RunDetail(RunOut):
    config: dict[str, Any] = Field(description="Hyperparameters, versions, spaces and wrappers")
    notes: list[str] = Field(description="What could not be measured or checked")


class RunPage(Page[RunOut]):
    total: int = Field(description="The number of runs that match")
    listed: int = Field(description="How many all pages hold, which is fewer with `fold`")
    by_health: dict[Health, int] = Field(description="How many of those are at each level")


class Rename(BaseModel):
    name: Text = Field(min_length=1, max_length=wire.MAX_NAME_LENGTH, pattern=r"\S")


class AttemptOut(BaseModel):
    id: str
    number: int
    status: Status
    end_reason: str
    is_restart: bool
    started: datetime
    last_seen: datetime
    first_step: int
    last_step: int
    counter: int = Field(description="The trainer's own step counter at `last_step`")
    batches: int
    config: dict[str, Any]
    start_state: dict[str, Any]
    last_state: dict[str, Any]


class EventOut(BaseModel):
    kind: str
    step: int
    time: datetime
    data: dict[str, Any]


def _last_reward(run: Run) -> Number | None:
    is_single = run.overview.get("reward_series") == signals.EPISODE_RETURN
    reward = final_reward(run) if is_single else run.overview.get("reward")
    if reward is None and (name := run.overview.get("reward_series")) and name in run.latest:
        reward = run.latest[name][1]  # an older release's overview lacks it
    return None if reward is None else json_number(reward)


def runs_out(session: Session, found: Sequence[Run]) -> list[RunOut]:
    by_child = parents.parents_of(session, found)
    return [_run_out(run, by_child.get(run.id)) for run in found]


def _run_out(run: Run, parent: parents.Parent | None) -> RunOut:
    standing = standing_of(run)
    evaluated = run.overview.get("evaluation_reward")
    overview = run.overview
    total, pace = overview.get("total_steps"), overview.get("steps_per_second")
    left = max(0, total - run.step) / pace if run.status == "running" and total and pace else None
    cells = overview.get("sparkline", {}).get("cells", [])
    return RunOut.model_validate(
        {
            **{name: overview.get(name) for name in ("algorithm", "env", "source", "total_steps")},
            **{name: getattr(run, name) for name in _COPIED},
            **{name: overview.get(name) for name in ("seed", "trial")},
            "group": run.group,
            "tags": overview.get("tags") or [],
            "parent": parent and parent._asdict(),
            "evaluation_reward": None if evaluated is None else json_number(evaluated),
            "health": HEALTH[run.health],
            "learning": standing.learning,
            "measure": standing.measure,
            "dipping": standing.is_dipping,
            "headline": headline_of(run),
            "started": moment(run.started),
            "last_seen": moment(run.last_seen),
            "steps_per_second": pace,
            "seconds_left": left,
            "reward": _last_reward(run),
            "sparkline": [json_number(mean) for _, mean, _ in cells],
        }
    )


_COPIED = RunOut.model_fields.keys() & Run.__table__.columns.keys()


@router.get("/runs")
def list_runs(
    services: Server,
    name: Annotated[Text | None, Query(description="The exact name")] = None,
    project: Text | None = None,
    group: Text | None = None,
    search: Annotated[
        Text | None,
        Query(
            description="Words, each in the name, project, group, tags, verdict, algorithm or env"
        ),
    ] = None,
    status: Status | None = None,
    health: Health | None = None,
    sort: run_list.Order = "health",
    fold: Annotated[bool, Query(description="List only the first run of each group")] = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> RunPage:
    """List runs, by default the worst first."""
    rank = None if health is None else HEALTH.index(health)
    wanted = run_list.RunFilter(name, project, status, rank, search, group)
    offset = int(cursor or 0)
    with services.database.read() as session:
        found, counts, listed = run_list.matching_runs(
            session, wanted, sort, offset, limit + 1, fold
        )
        page = common.page_at(runs_out(session, found), offset, limit)
    by_health = {level: counts[index] for index, level in enumerate(HEALTH)}
    return RunPage(
        items=page.items, next=page.next, total=counts.total(), listed=listed, by_health=by_health
    )


@router.get("/projects")
def list_projects(services: Server) -> Page[str]:
    """List the projects that have runs."""
    with services.database.read() as session:
        return Page(items=runs.projects(session))


@router.get("/runs/{run_id}")
def get_run(run_id: Id, services: Server) -> RunDetail:
    """Get one run, with the configuration of its latest attempt."""
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        attempt = runs.last_attempt(session, run)
        return RunDetail(
            **dict(runs_out(session, [run])[0]),
            config=attempt.config if attempt else {},
            notes=runs.notes(session, run),
        )


@router.patch("/runs/{run_id}", responses={409: {"model": Problem, "description": "Name taken"}})
def rename_run(run_id: Id, change: Rename, services: Server) -> RunOut:
    """Rename a run. A trainer that is running follows it; a new one must use the new name."""
    with services.database.write() as session:
        run = common.find_run(session, run_id)
        runs.rename(session, run, change.name)
        return runs_out(session, [run])[0]


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: Id, services: Server) -> None:
    """Delete a run and all its data. A trainer that is still running starts it anew."""
    with services.database.write() as session:
        runs.remove(session, common.find_run(session, run_id), services.clock())


@router.get("/runs/{run_id}/attempts")
def list_attempts(
    run_id: Id, services: Server, limit: Limit = 100, cursor: Cursor = None
) -> Page[AttemptOut]:
    """List a run's attempts, oldest first. Each is one `learn()` call or `Run` block."""
    offset = int(cursor or 0)
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        items = [
            AttemptOut.model_validate(
                {
                    **{name: getattr(attempt, name, None) for name in AttemptOut.model_fields},
                    "started": moment(attempt.started),
                    "last_seen": moment(attempt.last_seen),
                    "batches": attempt.next_seq,
                }
            )
            for attempt in runs.attempts_from(session, run, offset, limit + 1)
        ]
    return common.page_at(items, offset, limit)


@router.get("/runs/{run_id}/events")
def list_events(
    run_id: Id,
    services: Server,
    kind: Text | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[EventOut]:
    """List what the probes reported besides numbers, oldest first."""
    offset = int(cursor or 0)
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        items = [
            EventOut(kind=event.kind, step=event.step, time=moment(event.time), data=event.data)
            for event in runs.events(session, run, kind, offset, limit + 1)
        ]
    return common.page_at(items, offset, limit)
