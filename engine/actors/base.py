"""The actor base class: a bounded mailbox, and a supervised task that exists only while it is needed."""

from typing import Any, ClassVar, cast

import trio

from ..common.concurrency import Future
from ..common.errors import EXPECTED_ERRORS, CrashError, make_closed_error, make_crash_error
from ..common.message import Message
from ..common.supervision import ChildSpec, Supervisor

MAILBOX_SIZE = 256

type _Envelope[M] = tuple[M, Future[Any]]


class Actor[M: Message[Any]]:
    """Handles messages of type `M` one at a time, in order of arrival."""

    spec: ClassVar[ChildSpec]

    def __init__(self, supervisor: Supervisor, key: str = "") -> None:
        self.supervisor = supervisor
        self._key = key
        self._mailbox: (
            tuple[trio.MemorySendChannel[_Envelope[M]], trio.MemoryReceiveChannel[_Envelope[M]]] | None
        ) = None
        """Created for the first message, because most actors receive none for a long time after a restart."""
        self._is_serving = False

    async def handle(self, message: M) -> object:
        """Return the reply. An expected error goes to the sender; any other exception restarts the actor."""
        raise NotImplementedError

    @property
    def is_resident(self) -> bool:
        """Whether the task keeps running while the mailbox is empty."""
        return False

    @property
    def backlog_size(self) -> int:
        return self._mailbox[0].statistics().current_buffer_used if self._mailbox else 0

    async def ask[Reply](self, message: Message[Reply]) -> Reply:
        """Send `message` and wait for the reply. Cancelling the caller does not remove a queued message."""
        if self._mailbox is None:
            self._mailbox = trio.open_memory_channel(MAILBOX_SIZE)
        if not self._is_serving:
            if error_name := self.supervisor.get_failure(self.spec, self._key):
                text = f"The {self.spec.name} keeps crashing ({error_name}). See the log."
                raise CrashError("actor-failing", text)
            self.supervisor.start(self.spec, self._serve, self._key, on_exit=self._reject_backlog)
        reply: Future[Reply] = Future()
        envelope = cast(M, message), reply
        try:
            self._mailbox[0].send_nowait(envelope)
        except trio.WouldBlock:
            await self._mailbox[0].send(envelope)
        return await reply.result()

    async def _serve(self) -> None:
        assert self._mailbox
        reply: Future[Any] = Future()
        self._is_serving = True
        try:
            while self.is_resident or self.backlog_size:
                message, reply = await self._mailbox[1].receive()
                try:
                    reply.set_result(await self.handle(message))
                except EXPECTED_ERRORS as error:
                    reply.set_exception(error)
        except BaseException as cause:
            rejection = make_crash_error() if isinstance(cause, Exception) else make_closed_error()
            reply.set_exception(rejection)
            self._reject_backlog(rejection)
            raise
        finally:
            self._is_serving = False

    def _reject_backlog(self, error: Exception | None = None) -> None:
        while self._mailbox and self.backlog_size:
            self._mailbox[1].receive_nowait()[1].set_exception(error or make_closed_error())
