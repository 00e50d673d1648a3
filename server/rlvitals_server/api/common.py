"""What all routes share: their dependencies, their parameters and paging."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Path, Query, Request
from pydantic import AfterValidator, BaseModel, Field

from rlvitals_server.errors import NotFound
from rlvitals_server.services import Services
from rlvitals_server.store import runs
from rlvitals_server.store.database import Session
from rlvitals_server.store.tables import Run
from rlvitals_server.text import storable

T = TypeVar("T")

Text = Annotated[str, AfterValidator(storable)]
Id = Annotated[int, Path(ge=0, le=2**62)]
Step = Annotated[int | None, Query(ge=0, le=2**62 - 1, description="A run step, included")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page")]
Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next` from the page before")
]


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Server = Annotated[Services, Depends(_services)]


class Problem(BaseModel):
    detail: str = Field(description="What is wrong, beginning with the field if there is one")


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(
        default=None, description="Pass as `cursor` for more; null on the last page"
    )


def page_at(items: Sequence[T], offset: int, limit: int) -> Page[T]:
    """`items` begin at `offset`, and are one more than `limit` if there is another page."""
    return Page(items=list(items[:limit]), next=str(offset + limit) if len(items) > limit else None)


def find_run(session: Session, run_id: int) -> Run:
    run = runs.get_run(session, run_id)
    if run is None:
        raise NotFound(f"there is no run {run_id}")
    return run


async def outcome(job: Future[T]) -> T:
    """Others may wait for it too, so a caller that gives up does not cancel it."""
    return await asyncio.shield(asyncio.wrap_future(job))
