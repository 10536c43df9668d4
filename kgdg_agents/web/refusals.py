"""Errors, in the shape that each of the two interfaces promises."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from kgdg_agents.errors import InputError

OPENAI = "/v1"


def refusal(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    if not f"{request.url.path}/".startswith(f"{OPENAI}/"):
        return JSONResponse({"detail": message}, status, headers)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    error = {"message": message, "type": kind, "param": None, "code": code}
    # Its clients know a bad body as 400.
    return JSONResponse({"error": error}, 400 if status == 422 else status, headers)


def add_refusals(app: FastAPI) -> None:
    @app.exception_handler(InputError)
    async def refuse_input(request: Request, error: InputError) -> Response:
        return refusal(request, 400, str(error))

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def refuse_body(request: Request, error: RequestValidationError) -> Response:
        faults = " ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        return refusal(request, 422, f"{faults} Send a JSON object, as /openapi.json describes.")

    @app.exception_handler(Exception)
    async def fail(request: Request, _: Exception) -> Response:
        return refusal(request, 500, "The server failed on this request. Its log has the cause.")
