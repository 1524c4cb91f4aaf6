"""An asyncio web application with a kernel inside it. Each ticket that is posted becomes a mission.

    APP_TOKEN=… DATA_DIR=… PROJECT_DIR=… hypercorn examples/asyncio_web_app.py:app
    curl -H "Authorization: Bearer $APP_TOKEN" -X PUT localhost:8000/tickets/1 -d "The objective"
    curl -H "Authorization: Bearer $APP_TOKEN" localhost:8000/results/MISSION_ID

Set OPENCODE_URL and OPENCODE_SERVER_PASSWORD to use a particular OpenCode server.
"""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import missiond

# Whoever can post a ticket can run commands. Taking the token out keeps it from the agents' shells.
AUTHORIZATION = f"Bearer {os.environ.pop('APP_TOKEN')}".encode()


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    runtime = missiond.OpenCode(os.environ.get("OPENCODE_URL"))
    async with missiond.open_asyncio_kernel(os.environ["DATA_DIR"], runtime=runtime) as kernel:
        app.state.workspace = await kernel.open_workspace(os.environ["PROJECT_DIR"])
        yield


def workspace_for(request: Request) -> missiond.Workspace:
    if not secrets.compare_digest(request.headers.get("authorization", "").encode(), AUTHORIZATION):
        raise HTTPException(401)
    workspace: missiond.Workspace = request.app.state.workspace
    return workspace


async def take_ticket(request: Request) -> JSONResponse:
    """With the ticket's number as the request id, posting it twice makes one mission."""
    workspace, ticket = workspace_for(request), request.path_params["ticket"]
    objective = (await request.body()).decode(errors="replace")
    mission = await workspace.create_mission(objective, request_id=f"ticket {ticket}")
    await mission.play(request_id=f"start ticket {ticket}")
    return JSONResponse({"mission": mission.id})


async def await_result(request: Request) -> JSONResponse:
    mission = await workspace_for(request).mission(request.path_params["mission"])
    ended = await mission.wait()
    return JSONResponse({"status": ended.status, "summary": ended.summary})


async def refuse(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, missiond.MissionError)
    return JSONResponse({"error": error.message, "code": error.code}, error.status)


app = Starlette(
    routes=[
        Route("/tickets/{ticket:int}", take_ticket, methods=["PUT"]),
        Route("/results/{mission}", await_result),
    ],
    exception_handlers={missiond.MissionError: refuse},
    lifespan=lifespan,
)
