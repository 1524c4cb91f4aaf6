"""The daemon: a kernel and a web server in one process."""

import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import trio

from missiond_protocol.errors import Unavailable

from ..common import daemon_file
from ..common.concurrency import open_background_nursery
from ..common.config import Config, load_config
from ..journal.opening import open_store
from ..journal.shared import PASSWORD_VARIABLE, Peer
from ..journal.store import Store, StoreFailure
from ..kernel import Kernel, open_kernel
from ..runtime.interface import Runtime
from ..supervisors.cluster.forwarding import Peering
from . import runtimes
from .app import build_app
from .connections import open_listener, serve_connections
from .credentials import get_secret_values, get_secret_variables, read_token_variable
from .dashboard import compile_templates
from .logs import log_to_stderr
from .peers import Peers
from .settings_reloader import SettingsReloader
from .sign_in import SignIn

_log = logging.getLogger(__name__)

EXIT_TIMEOUT_S = 4.5
GC_THRESHOLD = 50_000
"""At the default threshold, a restart with many missions spends a third of its time collecting."""

_WILDCARD_HOSTS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Daemon:
    url: str
    """The URL for local clients."""
    listening_on: str
    kernel: Kernel
    token: str = field(repr=False)
    _sign_in: SignIn = field(repr=False)

    def sign_in_link(self, path: str = "/") -> str:
        return self._sign_in.create_link(path)


@asynccontextmanager
async def open_daemon(
    config: Config,
    *,
    runtime: Runtime | None = None,
    environ: Mapping[str, str] = os.environ,
    reload_config: Callable[[], Config] | None = None,
    on_config_change: Callable[[Config], None] | None = None,
) -> AsyncIterator[Daemon]:
    """Run the daemon during the block, without installing signal handlers or configuring logging.

    If given, `reload_config` is polled for new settings, and each change is passed to `on_config_change`.
    """
    data_dir = config.data_dir
    explicit_token = read_token_variable(config, environ)
    async with AsyncExitStack() as stack:
        try:
            stack.enter_context(daemon_file.lock_data_dir(data_dir))
            token = explicit_token or daemon_file.ensure_token(data_dir)
            listener = stack.enter_context(open_listener(config.host, config.port))
            url = _build_url(_WILDCARD_HOSTS.get(config.host, config.host), listener)
            sign_in = SignIn(token, config.public_url or url)
            store = await _open_journal(config, environ)
            peers = await stack.enter_async_context(aclosing(Peers()))
            kernel = await stack.enter_async_context(
                open_kernel(
                    data_dir,
                    runtime=runtime or runtimes.create_default_runtime(config, environ),
                    runtimes=runtimes.create_named_runtimes(config, environ, with_built_in=runtime is None),
                    settings=config.settings,
                    journal=store,
                    peering=Peering(
                        Peer(sign_in.public_url, sign_in.peer_token),
                        peers.forward,
                        private_runtime=not (runtime or config.opencode),
                    ),
                )
            )
            reloader = SettingsReloader(kernel, config, reload_config, on_config_change)
            await stack.enter_async_context(_open_http_server(kernel, config, sign_in, listener, reloader))
            stack.enter_context(daemon_file.publish_daemon(data_dir, url, token_is_stored=not explicit_token))
        except (OSError, StoreFailure) as error:
            raise Unavailable(None, f"The daemon cannot start: {error}") from None
        yield Daemon(url, _build_url(config.host, listener), kernel, token, sign_in)


def run_daemon(flags: Mapping[str, object]) -> None:
    """Run the daemon until SIGTERM or SIGINT. This owns the process's signals, logging and environment."""
    environ = dict(os.environ)
    load = partial(load_config, environ=environ, **flags)
    config = load()
    for name in get_secret_variables(config):
        os.environ.pop(name, None)  # child processes must not inherit secrets
    gc.set_threshold(GC_THRESHOLD)
    trio.run(_run_until_signalled, config, environ, load)


async def _run_until_signalled(
    config: Config, environ: Mapping[str, str], load: Callable[[], Config]
) -> None:
    signalled = trio.Event()

    async def await_signal(signals: AsyncIterator[int]) -> None:
        _log.info("Stopping", extra={"signal": signal.Signals(await anext(signals)).name})
        _schedule_forced_exit(EXIT_TIMEOUT_S)
        signalled.set()

    secrets: set[str] = set()

    def configure_logging(current: Config) -> None:
        secrets.update(get_secret_values(current, environ))
        log_to_stderr(current.log_level, secrets)

    configure_logging(config)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_background_nursery() as nursery:
            nursery.start_soon(await_signal, signals)
            async with open_daemon(
                config, environ=environ, reload_config=load, on_config_change=configure_logging
            ) as daemon:
                secrets.add(daemon.token)
                configure_logging(config)
                _log.info("Serving", extra={"url": daemon.listening_on, "data": config.data_dir})
                print(f"listening on {daemon.listening_on}", flush=True)
                await signalled.wait()
    _log.info("Stopped")


async def _open_journal(config: Config, environ: Mapping[str, str]) -> Store | None:
    """Open the configured journal. None selects the kernel's default SQLite file."""
    if config.journal is None:
        return None
    return await trio.to_thread.run_sync(
        partial(open_store, config.journal, password=environ.get(PASSWORD_VARIABLE))
    )


@asynccontextmanager
async def _open_http_server(
    kernel: Kernel, config: Config, sign_in: SignIn, listener: socket.socket, reloader: SettingsReloader
) -> AsyncIterator[None]:
    """Serve HTTP during the block. On exit, drain in-flight requests before the kernel closes."""
    stopping, stopped = trio.Event(), trio.Event()
    app = build_app(kernel, config, sign_in, stopping, reloader)

    async def serve_http() -> None:
        await serve_connections(app, listener, stopping)
        stopped.set()

    async with open_background_nursery() as nursery:
        nursery.start_soon(serve_http)
        nursery.start_soon(reloader.poll)
        nursery.start_soon(compile_templates, app.is_busy)
        yield
        stopping.set()
        await stopped.wait()


def _schedule_forced_exit(timeout_s: float) -> None:
    """Exit after `timeout_s`, since a thread blocked on I/O cannot be cancelled. Commits are durable."""

    def force_exit() -> None:
        _log.error("Shutdown timed out after %s s. Forcing exit.", timeout_s)
        os._exit(1)

    timer = threading.Timer(timeout_s, force_exit)
    timer.daemon = True
    timer.start()


def _build_url(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
