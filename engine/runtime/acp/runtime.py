"""The `Runtime` of an ACP agent."""

import math
import os
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import trio
from msgspec.structs import replace

from missiond_protocol.conversation import Decision, Question, Transcript
from missiond_protocol.runtimes import AGENT_SESSION_VARIABLE
from missiond_protocol.selection import Catalog, Execution

from ...common.concurrency import Future, open_background_nursery, run_in_thread
from ...common.processes import MarkedProcess, ProcessScanner
from .. import events as ev
from ..interface import (
    Runtime,
    RuntimeCallError,
    RuntimeNotFoundError,
    RuntimeRequestError,
    RuntimeUnavailableError,
    ToolHost,
)
from ..mcp import McpServer
from ..redaction import Redactor
from ..values import InboxItem, Marker, OutgoingMessage, Session
from .catalog import build_catalog
from .client import Client, run_client
from .endpoint import SessionToolEndpoint
from .pool import ProcessPool
from .programs import BUILT_IN_PROGRAMS, Program, fetch_executable, find_executable
from .session import LiveSession, SessionContext
from .store import SessionStore, StoredInput, StoredSession

_CATALOG_TTL_S = 300


class AcpAgent(Runtime):
    """The ACP agent that `command` starts. Without `command`, `name` is `claude`, `codex` or `gemini`.

    Its sessions are stored under `data_dir`. `environment` stands in for this process's variables, and
    `variables` are added to those of every session. `reports` lists the usage that `command` reports.
    At most `max_processes` sessions have a process, and one that is idle for `idle_timeout_s` is closed.
    """

    def __init__(
        self,
        name: str,
        data_dir: str | os.PathLike[str],
        command: Sequence[str] = (),
        *,
        environment: Mapping[str, str] | None = None,
        variables: Mapping[str, str] = frozendict(),
        reports: Collection[Literal["tokens", "cost"]] = (),
        max_processes: int = 16,
        idle_timeout_s: float = 120,
    ) -> None:
        if isinstance(command, str) or not (command or name in BUILT_IN_PROGRAMS):
            raise ValueError(
                f"command must be a list of arguments, unless name is one of {list(BUILT_IN_PROGRAMS)}."
            )
        self._name = name
        self._program = (
            Program(
                title=name,
                command=tuple(command),
                reports_tokens="tokens" in reports,
                reports_cost="cost" in reports,
            )
            if command
            else BUILT_IN_PROGRAMS[name]
        )
        self._environment = dict(os.environ if environment is None else environment)
        self._variables = dict(variables)
        self._redact = Redactor(self._environment | self._variables)
        self._store = SessionStore(Path(data_dir).absolute() / "agents" / f"{quote(name, safe='')}.sqlite3")
        self._pool = ProcessPool(max_processes)
        self._idle_timeout_s = idle_timeout_s
        self._scanner = ProcessScanner(AGENT_SESSION_VARIABLE)
        self._attachment: tuple[trio.Nursery, SessionContext] | None = None
        self._endpoint_lock = trio.Lock()
        self._is_listening = False
        self._fetch: Future[Path] | None = None
        self._next_scan: Future[list[MarkedProcess]] | None = None
        self._scan_lock = trio.Lock()
        self._live: dict[str, LiveSession] = {}
        self._session_environments: dict[str, Mapping[str, str]] = {}
        self._subscribers: set[trio.MemorySendChannel[ev.RuntimeEvent]] = set()
        self._catalogs: dict[str, tuple[float, Catalog]] = {}
        self._untested_version: str | None = None

    @property
    def is_local(self) -> bool:
        return True

    @property
    def untested_version(self) -> str | None:
        return self._untested_version

    @property
    def is_installed(self) -> bool:
        return self._find_executable() is not None

    @asynccontextmanager
    async def attach(self, host: ToolHost) -> AsyncIterator[None]:
        if self._attachment:
            raise RuntimeError("This AcpAgent already serves a kernel. Give each kernel its own.")
        context = SessionContext(
            self._name,
            self._program,
            self._store,
            self._pool,
            host,
            SessionToolEndpoint(host),
            self._idle_timeout_s,
            self._locate_executable,
            self._get_environment,
            self._publish,
            self._redact,
            _read_wall_clock,
        )
        with closing(self._store):
            async with open_background_nursery() as nursery:
                self._attachment = nursery, context
                try:
                    yield
                finally:
                    self._attachment = self._fetch = self._next_scan = None
                    self._is_listening = False

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[ev.RuntimeEvent]]:
        send_channel, receive_channel = trio.open_memory_channel[ev.RuntimeEvent](math.inf)
        self._subscribers.add(send_channel)
        try:
            yield receive_channel
        finally:
            self._subscribers.remove(send_channel)

    async def read_catalog(self, directory: str) -> Catalog:
        now = trio.current_time()
        self._catalogs = {key: entry for key, entry in self._catalogs.items() if entry[0] > now}
        if directory not in self._catalogs:
            executable = await self._locate_executable()

            await self.offer_tools(directory)
            _, context = self._get_attachment()

            async def read_session_options(client: Client) -> None:
                server = McpServer(context.host, context.endpoint.title, session_id="catalog")
                with context.endpoint.register(server) as authorization:
                    await client.open_session(None, context.endpoint.get_url(directory), authorization)
                if self._program.missing_tools_hint and not server.is_initialized:
                    raise RuntimeCallError(
                        f"It did not load the mission tools. {self._program.missing_tools_hint}"
                    )
                catalog = build_catalog(self._name, self._program, executable, client)
                self._catalogs[directory] = trio.current_time() + _CATALOG_TTL_S, catalog
                package, version = self._program.package, catalog.origin.version if catalog.origin else None
                self._untested_version = version if package and version != package.version else None

            try:
                await run_client(
                    self._program, executable, directory, self._get_environment(""), read_session_options
                )
            except RuntimeCallError as error:
                raise RuntimeUnavailableError(
                    self._redact(f"{self._program.title} failed. {error}")
                ) from None
        return self._catalogs[directory][1]

    # Sessions

    async def create_session(
        self, session_id: str, *, directory: str, title: str, execution: Execution, marker: Marker
    ) -> Session:
        await trio.lowlevel.checkpoint()
        if existing := self._store.find_session(session_id):
            return existing.session
        reports = {"cost": self._program.reports_cost, "tokens": self._program.reports_tokens}
        session = Session(
            id=session_id,
            directory=directory,
            title=title,
            execution=execution,
            marker=marker,
            created_at=_read_wall_clock(),
            unreported=[
                f"{figure} on {self._name}" for figure, is_reported in reports.items() if not is_reported
            ],
        )
        self._store.save_session(StoredSession(session=session))
        self._publish(ev.SessionCreated(session_id=session_id, session=session))
        return session

    async def get_session(self, session_id: str) -> Session:
        return (await self._read_stored(session_id)).session

    async def delete_session(self, session_id: str) -> None:
        await self.interrupt(session_id)
        self._store.delete_session(session_id)
        self._session_environments.pop(session_id, None)
        self._publish(ev.SessionDeleted(session_id=session_id))

    async def set_context(self, session_id: str, key: str, text: str | None) -> None:
        stored = await self._read_stored(session_id)
        context = {name: value for name, value in (stored.context | {key: text}).items() if value is not None}
        self._update_stored(stored, context=context)
        if not context:  # the session has left its mission
            self._session_environments.pop(session_id, None)

    async def hide_tools(self, session_id: str, tools: Sequence[str]) -> None:
        self._update_stored(await self._read_stored(session_id), hidden_tools=list(tools))

    async def set_environment(self, session_id: str, variables: Mapping[str, str]) -> None:
        """Set the environment of the session's next process. It has secrets, so it is not stored."""
        self._redact.add_environment(variables)
        self._session_environments[session_id] = variables

    async def offer_tools(self, directory: str, *, take_over: bool = False) -> None:
        nursery, context = self._get_attachment()
        async with self._endpoint_lock:
            if not self._is_listening:
                await nursery.start(context.endpoint.serve)
                self._is_listening = True

    # Turns

    async def send(self, session_id: str, message: OutgoingMessage) -> InboxItem:
        await self.offer_tools("")
        while (live := self._live.get(session_id)) and live.is_closing:
            await live.closed.wait()
        stored, admitted = self._get_stored(session_id), self._store.find_input(message.id)
        if admitted is None:
            admitted = StoredInput(session_id=session_id, message=message, created_at=_read_wall_clock())
            self._store.queue_input(admitted)
            self._publish(ev.InputQueued(session_id=session_id, item=admitted.item))
        elif (admitted.session_id, admitted.message.kind) != (session_id, message.kind):
            raise RuntimeRequestError(f"The id {message.id} belongs to another message.")
        (live or self._start_session(stored)).wake()
        return admitted.item

    async def interrupt(self, session_id: str) -> bool:
        """End the turn, and the process too: only then is it certain that the agent makes no more requests."""
        if (live := self._live.get(session_id)) is None:
            await self._read_stored(session_id)
            return False
        was_active = live.is_active
        live.close()
        await live.closed.wait()
        return was_active

    async def list_active_sessions(self) -> set[str]:
        await trio.lowlevel.checkpoint()
        return {live.id for live in self._live.values() if live.is_active}

    async def list_inbox(self, session_id: str) -> list[InboxItem]:
        await self._read_stored(session_id)
        return [each.item for each in self._store.list_queued_inputs(session_id)]

    async def cancel_input(self, session_id: str, item_id: str) -> None:
        await self._read_stored(session_id)
        if self._store.cancel_input(session_id, item_id):
            self._publish(ev.InputRemoved(session_id=session_id, item_id=item_id, delivered=False))

    async def was_delivered(self, session_id: str, message_id: str) -> bool:
        await self._read_stored(session_id)
        return self._store.has_message(session_id, message_id)

    async def read_transcript(self, session_id: str, *, limit: int, cursor: str | None = None) -> Transcript:
        await self._read_stored(session_id)
        if (live := self._live.get(session_id)) and live.recorder:
            live.recorder.flush()
        return self._store.read_transcript(session_id, limit, cursor)

    async def read_last_failure(self, session_id: str) -> str | None:
        is_failed = (await self.get_session(session_id)).outcome == "failed"
        return await super().read_last_failure(session_id) if is_failed else None

    async def list_questions(self, directory: str) -> list[Question]:
        await trio.lowlevel.checkpoint()
        questions = (
            question for live in self._live.values() for question in live.permissions.list_questions()
        )
        return [question for question in questions if question.directory == directory]

    async def answer_permission(self, question: Question, decision: Decision, message: str | None) -> None:
        await trio.lowlevel.checkpoint()
        if (live := self._live.get(question.session_id)) is None:
            raise RuntimeNotFoundError(f"The permission request {question.id} is closed.")
        live.answer_permission(question.id, decision, message)

    # Processes

    async def list_processes(self) -> list[MarkedProcess]:
        """Concurrent callers share one scan, which starts after each of their calls."""
        if not self._store.exists:
            return []
        if self._next_scan is None:
            nursery, _ = self._get_attachment()
            self._next_scan = Future()
            nursery.start_soon(self._scan_processes, self._next_scan)
        return await self._next_scan.result()

    def signal_process(self, process: MarkedProcess, signal_number: int) -> bool:
        return process.send_signal(signal_number)

    async def _scan_processes(self, result: Future[list[MarkedProcess]]) -> None:
        async with self._scan_lock:
            self._next_scan = None
            # An agent and its descendants end with `interrupt`, which first lets it cancel its requests.
            agent_pids = [live.client.pid for live in self._live.values() if live.client]
            try:
                processes = await run_in_thread(self._scanner.scan, agent_pids)
                own_ids = set(filter(self._store.find_session, {process.marker for process in processes}))
            except (OSError, RuntimeCallError) as error:
                result.set_exception(RuntimeCallError(f"The processes could not be listed: {error}"))
            else:
                result.set_result([process for process in processes if process.marker in own_ids])

    def _start_session(self, stored: StoredSession) -> LiveSession:
        nursery, context = self._get_attachment()
        live = self._live[stored.session.id] = LiveSession(stored, context)
        nursery.start_soon(self._run_session, live)
        return live

    async def _run_session(self, live: LiveSession) -> None:
        try:
            await live.run()
        finally:
            del self._live[live.id]
            live.closed.set()

    def _find_executable(self) -> Path | None:
        return find_executable(self._program, self._get_environment("").get("PATH"))

    async def install(self) -> None:
        await self._locate_executable()

    async def _locate_executable(self) -> Path:
        """Find or fetch the program. A download continues if its caller is cancelled."""
        if executable := self._find_executable():
            return executable
        if self._fetch is None:
            nursery, _ = self._get_attachment()
            self._fetch = Future()
            nursery.start_soon(self._fetch_executable, self._fetch)
        return await self._fetch.result()

    async def _fetch_executable(self, result: Future[Path]) -> None:
        try:
            result.set_result(await fetch_executable(self._program))
        except RuntimeCallError as error:
            result.set_exception(error)
        self._fetch = None

    def _get_environment(self, session_id: str) -> dict[str, str]:
        return {**self._session_environments.get(session_id, self._environment), **self._variables}

    def _get_attachment(self) -> tuple[trio.Nursery, SessionContext]:
        if self._attachment is None:
            raise RuntimeUnavailableError(f"{self._program.title} runs only while a kernel is attached.")
        return self._attachment

    async def _read_stored(self, session_id: str) -> StoredSession:
        await trio.lowlevel.checkpoint()
        return self._get_stored(session_id)

    def _get_stored(self, session_id: str) -> StoredSession:
        live = self._live.get(session_id)
        if stored := live.stored if live else self._store.find_session(session_id):
            return stored
        raise RuntimeNotFoundError(f"{self._program.title} has no session {session_id}.")

    def _update_stored(self, stored: StoredSession, **changes: Any) -> None:
        if live := self._live.get(stored.session.id):
            live.update_stored(**changes)
        else:
            self._store.save_session(replace(stored, **changes))

    def _publish(self, event: ev.RuntimeEvent) -> None:
        for subscriber in self._subscribers:
            subscriber.send_nowait(event)


def create_built_in_agents(data_dir: Path, environment: Mapping[str, str]) -> dict[str, Runtime]:
    return {name: AcpAgent(name, data_dir, environment=environment) for name in BUILT_IN_PROGRAMS}


def _read_wall_clock() -> int:
    return time.time_ns() // 1_000_000
