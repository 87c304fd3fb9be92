import asyncio

import httpx
import pytest
from starlette.responses import PlainTextResponse

from clickrank import ClickrankError
from clickrank.service.access import TOKEN, Access, TokenCheck
from clickrank.service.settings import Settings
from tests.clickrank.service.servers import in_process


def statuses(api, visits, **headers):
    return [
        api.get("/health", headers=headers).status_code,
        api.post("/rank", json=visits.request(), headers=headers).status_code,
        api.post("/events", json=visits.view(), headers=headers).status_code,
        api.delete("/users/new", headers=headers).status_code,
        api.get("/metrics", headers=headers).status_code,
    ]


def test_a_token_guards_all_but_the_health_check(visits, workdir, monkeypatch):
    monkeypatch.setenv(TOKEN, "sesame\n")
    with in_process(workdir) as api:
        assert statuses(api, visits, authorization="bearer sesame") == [200] * 5
        for wrong in ["", "Bearer sesam", "Basic sesame", "sesame", "Bearer sésame".encode()]:
            assert statuses(api, visits, authorization=wrong) == [200, 401, 401, 401, 401]


def test_a_token_need_not_be_ascii(monkeypatch):
    monkeypatch.setenv(TOKEN, "sésame")
    app = TokenCheck(PlainTextResponse(), Access.of(Settings(model="shop")))

    async def status(token):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            headers = {"authorization": f"Bearer {token}".encode()}
            return (await client.get("http://localhost/metrics", headers=headers)).status_code

    assert [asyncio.run(status(token)) for token in ("sésame", "sesame")] == [200, 401]


@pytest.mark.parametrize("flag", [{}, {"log": "log"}, {"store": "redis://a"}, {"workers": 2}])
def test_off_loopback_it_needs_a_token_or_a_waiver(flag):
    with pytest.raises(ClickrankError, match=f"Set {TOKEN}, or pass --no-token"):
        Access.of(Settings(model="shop", host="::", **flag))
    for allowed in [{"host": "::", "no_token": True}, {"host": "::1"}, {"host": "localhost"}]:
        assert Access.of(Settings(model="shop", **allowed, **flag)).token is None


def test_with_the_waiver_every_route_is_open(visits, workdir):
    with in_process(workdir, host="0.0.0.0", no_token=True) as api:
        assert statuses(api, visits) == [200] * 5
