"""The boundaries between a run's attempts."""

from typing import Annotated

from fastapi import APIRouter, Query

from rlvitals_server.api import common
from rlvitals_server.api.common import Cursor, Id, Limit, Page, Server
from rlvitals_server.judging.boundaries import RestartOut, restarts_of

router = APIRouter(tags=["restarts"])


@router.get("/runs/{run_id}/restarts")
def list_restarts(
    run_id: Id,
    services: Server,
    continuous: Annotated[bool, Query(description="Include undisturbed continuations")] = True,
    limit: Limit = 1000,
    cursor: Cursor = None,
) -> Page[RestartOut]:
    """List a run's restarts, oldest first, each with its verdict and the state that changed."""
    with services.database.read() as session:
        run = common.find_run(session, run_id)
        items = restarts_of(session, run, int(cursor or 0), limit + 1, continuous)
    return Page(items=items[:limit], next=str(items[limit].attempt) if len(items) > limit else None)
