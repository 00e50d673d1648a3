import contextlib

import pytest

from support.servers import LocalApi


@pytest.fixture
def make_api(tmp_path):
    """The application on SQLite, with the settings given. Each call opens the same database."""
    with contextlib.ExitStack() as stack:
        url = f"sqlite:///{tmp_path / 'vitals.db'}"
        yield lambda **settings: stack.enter_context(LocalApi(url, **settings))
