"""What is answered while the application is still loading."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import httpx
import pytest
from starlette.responses import PlainTextResponse

from rlvitals_server.doorway import Doorway
from rlvitals_server.listening import bound_socket
from rlvitals_server.settings import Settings
from support.servers import free_port


@pytest.mark.parametrize(("starts", "status"), [(True, 418), (False, 503)])
def test_only_this_machine_gets_the_page_at_once_and_the_rest_waits(starts, status):
    settings = Settings(port=free_port())
    with (
        closing(bound_socket(settings)) as listener,
        httpx.Client(base_url=settings.base_url, trust_env=False, timeout=30) as http,
        ThreadPoolExecutor(4) as threads,
        closing(Doorway(listener)) as doorway,
    ):
        doorway.open()
        waiting = [
            threads.submit(http.get, "/healthz"),
            threads.submit(http.post, "/api/v1/ingest", content=b"x"),
            threads.submit(http.get, "/", headers={"Host": "localhost.example.org"}),
        ]
        page = http.get("/")
        assert "<title>" in page.text and "Content-Security-Policy" in page.headers
        assert not wait(waiting, timeout=0.5).done

        if starts:
            doorway.lead_to(PlainTextResponse("", 418), lambda: all(w.done() for w in waiting))
        doorway.close()

        assert [each.result().status_code for each in waiting] == [status] * 3
