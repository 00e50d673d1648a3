"""Groups: the seeds of one setting, taken together."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from rlvitals_server.analysis import seeds
from rlvitals_server.analysis.groups import Group, Member
from rlvitals_server.analysis.rules.base import Severity
from rlvitals_server.analysis.rules.learning import Learning
from rlvitals_server.api import common
from rlvitals_server.api.common import Cursor, Limit, Page, Server, Text
from rlvitals_server.api.runs import HEALTH, Health
from rlvitals_server.shapes import standing_of
from rlvitals_server.store import groups
from rlvitals_server.store.database import Session
from rlvitals_server.store.run_list import natural
from rlvitals_server.store.tables import Run

router = APIRouter(tags=["groups"])


class FinalReward(BaseModel):
    iqm: float | None = Field(description="The interquartile mean; null if no run has a reward")
    low: float | None = Field(description="Its 95% bootstrap interval; null for a single run")
    high: float | None
    runs: int = Field(description="Those that have a reward, failed and unfinished ones too")
    too_few: bool = Field(description="The interval is then too narrow to rely on")


class FailedRun(BaseModel):
    id: int
    label: str = Field(description="Its seed, or else its name")
    cause: str
    title: str
    step: int
    severity: Severity


class GroupOut(BaseModel):
    name: str
    project: str
    runs: int
    run_ids: list[int]
    running: int
    health: Health = Field(description="That of its worst run")
    summary: str = Field(description="How many are improving, and what went wrong in which")
    learning: dict[Learning, int] = Field(description="The number of runs in each state")
    dipping: int = Field(description="How many of those that are `improving` are in a dip")
    causes: dict[str, int] = Field(description="The number of runs in `failed` for each cause")
    failed: list[FailedRun] = Field(description="Each with an open alarm, and its first cause")
    final_reward: FinalReward


def analysed(session: Session, parts: dict[groups.Key, list[Run]]) -> list[tuple[Group, GroupOut]]:
    faults = groups.faults_of(session, [run for runs in parts.values() for run in runs])

    def member(run: Run) -> Member:
        standing = standing_of(run)
        return Member(
            id=run.id,
            name=run.name,
            seed=run.overview.get("seed"),
            env=run.overview.get("env"),
            is_running=run.status == "running",
            learning=standing.learning,
            fault=faults.get(run.id),
            final_reward=groups.final_reward(run),
            is_dipping=standing.is_dipping,
        )

    found = []
    for (_, name), runs in parts.items():
        group = Group(name, [member(run) for run in sorted(runs, key=lambda r: natural(r.name))])
        found.append((group, _group_out(group, runs)))
    return found


def _group_out(group: Group, runs: Sequence[Run]) -> GroupOut:
    members, count = group.members, len(group.rewards)
    estimate = vars(group.estimate) if group.estimate else dict.fromkeys(("iqm", "low", "high"))
    failed = [FailedRun(id=m.id, label=group.label(m), **vars(m.fault)) for m in members if m.fault]
    return GroupOut(
        name=group.name,
        project=runs[0].project,
        runs=len(members),
        run_ids=[member.id for member in members],
        running=sum(member.is_running for member in members),
        health=HEALTH[max(run.health for run in runs)],
        summary=group.summary(),
        learning=Counter(member.learning for member in members),
        dipping=sum(member.is_dipping for member in members),
        causes=Counter(each.cause for each in failed),
        failed=failed,
        final_reward=FinalReward(**estimate, runs=count, too_few=count < seeds.FEWEST_FOR_INTERVAL),
    )


@router.get("/groups")
def list_groups(
    services: Server,
    project: Text | None = None,
    name: Annotated[
        list[Text] | None, Query(max_length=1000, description="Only groups of these exact names")
    ] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[GroupOut]:
    """List groups by name, each with its faults and its final reward."""
    offset = int(cursor or 0)
    with services.database.read() as session:
        keys = groups.keys(session, project, name)[offset : offset + limit + 1]
        parts: dict[groups.Key, list[Run]] = {key: [] for key in keys}
        for run in groups.runs_of(session, keys):
            parts[run.project, str(run.group)].append(run)
        items = [out for _, out in analysed(session, parts)]
    return common.page_at(items, offset, limit)
