import httpx2
from starlette.responses import Response

from cell.web.access import middleware
from cell.web.access.middleware import BURST, RateLimiter


async def test_a_flood_is_refused_but_never_a_stop(monkeypatch):
    limiter = RateLimiter(lambda: 0)
    monkeypatch.setattr(middleware, "RateLimiter", lambda: limiter)
    transport = httpx2.ASGITransport(
        middleware.SecurityMiddleware(Response(), []), client=("127.0.0.7", 1)
    )
    options = {"base_url": "http://localhost", "headers": {middleware.CHANGE_HEADER: "1"}}
    async with httpx2.AsyncClient(transport=transport, **options) as client:
        assert (await client.get("/api/live")).status_code == 200
        for _ in range(BURST):
            refused = await client.get("/api/live")
        assert (await client.get("http://localhost:8360/api/live")).status_code == 200
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert (await client.post("/api/commands/start")).status_code == 429
        assert (await client.post("/api/commands/stop")).status_code == 200
