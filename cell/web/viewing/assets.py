"""Scripts and styles. Their address changes with their content, so browsers may keep them."""

import hashlib
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).parents[1] / "static"
_CONTENT = b"".join(file.read_bytes() for file in sorted(FOLDER.iterdir()))
ADDRESS = f"/static/{hashlib.sha256(_CONTENT).hexdigest()[:12]}"


class Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response
