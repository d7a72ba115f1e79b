"""Runs a user's function in worker processes, once it has shown that it needs a main thread.

Signals work only there, and `math_verify` uses them. One server process imports the user's code and forks
the workers, so one that is killed at its deadline is replaced at once, and by the code as it first was.
Where that import leaves a thread or an open file, which a fork would lose or share, each worker imports anew.
"""

import asyncio
import contextlib
import contextvars
import copy
import functools
import inspect
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import psutil

from stagent_jax.concurrency import UserCodeError, UserThread
from stagent_jax.errors import InputError, describe
from stagent_jax.plugins import load_object, name_of

_WRONG_THREAD = re.compile(r"only works in main thread|only be used in that same thread")
"""What `signal` and `sqlite3` say. A reward often catches these, and then returns 0 for every episode."""
_ABOUT_THREADS = re.compile(r"(main|same|different|another|loop in) thread|threaded", re.IGNORECASE)
_MOST_WORKERS, _SECONDS_TO_IMPORT, _MOST_COPIED = 32, 600, 10_000
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from stagent_jax.workers import _main; _main()"
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"}
"""The accelerator is the trainer's, and importing NumPy must start no threads."""

_thread_errors = contextvars.ContextVar[list[BaseException] | None]("thread_errors", default=None)


class Workers:
    """No process starts until a call fails for the thread that it is on. Later calls by that name go to them.

    Args:
        code: The user's code, as the config's `field` has it.
        timeout: The seconds that a call may take, which `timeout_field` sets.
        most: How many calls may run at once. By default, one for each core.
    """

    def __init__(self, code: Any, field: str, timeout: float, timeout_field: str, most: int = 0) -> None:
        self._code, self._field, self._limit = code, field, (timeout, timeout_field)
        self._loaded = load_object(code, field)
        self._server: socket.socket | None = None
        self._moved = set[str]()
        self._idle: list[tuple[int, Connection]] = []
        self._slots = asyncio.Semaphore(most or min(os.cpu_count() or 1, _MOST_WORKERS))

    async def call(
        self,
        thread: UserThread,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        undo: Callable[[], None] = lambda: None,
    ) -> Any:
        """As `thread.call`, with a copy of the arguments.

        A method runs in a worker on a copy of its object, whose attributes are then brought back. Before a
        call that failed on the thread is repeated there, they are restored, and `undo` is called.
        """
        sent = None if function is self._loaded else function
        attributes = _attributes(sent)
        if name not in self._moved:
            _watch_exceptions()
            errors: list[BaseException] = []
            before = {key: _snapshot(each) for key, each in attributes.items()}
            token = _thread_errors.set(errors)  # For an async function, which runs on this thread.
            try:
                value = await thread.call(
                    name, lambda: (_thread_errors.set(errors), function(*copy.deepcopy(args)))[1]
                )
                if not errors:
                    return value
            except UserCodeError as error:
                quotes_data = isinstance(error.__cause__, ValueError | LookupError | SyntaxError)
                if not errors and (quotes_data or not _ABOUT_THREADS.search(str(error.__cause__))):
                    raise
            finally:
                _thread_errors.reset(token)
            self._moved.add(name)
            attributes.clear()
            attributes.update(before)
            undo()
        request = self._pickled((sent, args))
        async with self._slots:
            pid, connection = worker = self._idle.pop() if self._idle else await self._fork()
            try:
                with contextlib.closing(UserThread(*self._limit)) as waiting:
                    reply = await waiting.call(name, _exchange, connection, request)
            except BaseException as error:
                if not isinstance(error.__cause__, ChildProcessError):  # Then its id may be another's.
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                raise
            self._idle.append(worker)
        with contextlib.closing(UserThread(*self._limit)) as reading:
            value, after = await reading.call(name, _result, reply)
        attributes.clear()
        attributes.update(after)
        return value

    async def _fork(self) -> tuple[int, Connection]:
        self._server = self._server or self._start_server()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):  # A server that has died is reported below.
            socket.send_fds(self._server, [b"."], [theirs.fileno()])
        connection = Connection(ours.detach())
        try:
            with contextlib.closing(UserThread(_SECONDS_TO_IMPORT, "its import")) as waiting:
                return await waiting.call("it", lambda: _result(_exchange(connection, b""))), connection
        except UserCodeError as error:
            raise self._cannot_move(str(error)) from None

    def _start_server(self) -> socket.socket:
        """It is given the code by name, unless that would run the user's script again."""
        module = sys.modules.get(getattr(self._loaded, "__module__", ""))
        by_name = isinstance(self._code, str) and module is not sys.modules["__main__"]
        code = self._code if by_name else self._pickled(self._loaded)
        ours, theirs = socket.socketpair()
        with theirs:
            server = _start(
                theirs.fileno(), (code, getattr(module, "__file__", ""), sys.argv), is_server=True
            )
        weakref.finalize(self, _stop, server, ours)
        return ours

    def _pickled(self, value: Any) -> bytes:
        try:
            return cloudpickle.dumps(value)
        except Exception as error:
            raise self._cannot_move(describe(error)) from None

    def _cannot_move(self, cause: str) -> InputError:
        return InputError(
            f"{self._field} {name_of(self._code)!r} fails outside a main thread, and cannot be copied to a "
            f"process of its own: {cause}. Give it as file.py:name, with any connection or lock at the top "
            "level of that file."
        )


@functools.cache
def _watch_exceptions() -> None:
    """Notes those of `_WRONG_THREAD` as they are raised, so that catching them hides nothing."""

    def on_raise(code: Any, offset: int, error: BaseException, noted: Any = _thread_errors.get) -> None:
        if (errors := noted()) is not None and error.args and isinstance(text := error.args[0], str):
            errors += [error] if _WRONG_THREAD.search(text) else []

    tool = next(each for each in (4, 3, 2, 1, 0, 5) if sys.monitoring.get_tool(each) is None)
    sys.monitoring.use_tool_id(tool, "stagent_jax")
    sys.monitoring.register_callback(tool, sys.monitoring.events.RAISE, on_raise)
    sys.monitoring.set_events(tool, sys.monitoring.events.RAISE)


def _attributes(function: Any) -> dict[str, Any]:
    return vars(function.__self__) if inspect.ismethod(function) else {}


def _snapshot(value: Any) -> Any:
    """A large container is taken for a corpus, which no call changes."""
    return copy.copy(value) if isinstance(value, list | dict | set) and len(value) <= _MOST_COPIED else value


def _start(descriptor: int, source: tuple, *, is_server: bool) -> subprocess.Popen:
    process = subprocess.Popen(
        [sys.executable, "-c", _MAIN, str(descriptor), *sys.path],
        stdin=subprocess.PIPE,
        pass_fds=[descriptor],
        env=os.environ | _ENVIRONMENT,
        start_new_session=is_server,
    )
    assert process.stdin, "it is a pipe"
    with process.stdin:
        pickle.dump((source, is_server), process.stdin)
    return process


def _stop(server: subprocess.Popen, ours: socket.socket) -> None:
    ours.close()
    if server.poll() is None:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _exchange(connection: Connection, request: bytes) -> bytes:
    try:
        connection.send_bytes(request)
        return connection.recv_bytes()
    except (EOFError, OSError):
        raise ChildProcessError("its process died") from None


def _result(reply: bytes) -> Any:
    value, error = pickle.loads(reply)
    if error:
        raise error
    return value


def _outcome(work: Callable[[], Any]) -> bytes:
    """What `_result` reads: the value, or the exception with its traceback as a note."""
    try:
        return cloudpickle.dumps((work(), None))
    except BaseException as error:
        try:
            sent = pickle.loads(cloudpickle.dumps(error))
        except Exception:
            sent = RuntimeError(describe(error))
        sent.add_note(traceback.format_exc())
        return cloudpickle.dumps((None, sent))


def _main() -> None:
    """Imports the user's code, and becomes the server or one worker."""
    descriptor, loaded, process = int(sys.argv[1]), list[Any](), psutil.Process()
    source, is_server = pickle.load(sys.stdin.buffer)
    code, file, sys.argv[:] = source
    files = process.num_fds()
    failure = _outcome(lambda: loaded.append(_load(code, file)))
    can_fork = (process.num_threads(), process.num_fds()) == (1, files)

    def work(connection: Connection) -> None:
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            connection.recv_bytes()
            connection.send_bytes(_outcome(os.getpid) if loaded else failure)
            _work(connection, loaded[0])
        finally:
            os._exit(0)

    if not is_server:
        work(Connection(descriptor))
    parent = socket.socket(fileno=descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Leaves no zombies.
    while descriptors := socket.recv_fds(parent, 1, 1)[1]:
        with Connection(descriptors[0]) as connection:
            if not can_fork:
                _start(descriptors[0], source, is_server=False)
            elif not os.fork():
                parent.close()
                work(connection)
    os.killpg(0, signal.SIGKILL)  # The run has ended.


def _load(code: str | bytes, file: str) -> Any:
    if isinstance(code, str):
        return load_object(code, "the code")
    try:
        return pickle.loads(code)
    except ModuleNotFoundError:  # Its file was imported by path.
        load_object(f"{file}:__name__", "the code")
        return pickle.loads(code)


def _work(connection: Connection, loaded: Any) -> None:
    asyncio.set_event_loop(loop := asyncio.new_event_loop())

    def run(request: bytes) -> Any:
        function, args = pickle.loads(request)
        value = (function or loaded)(*args)
        return loop.run_until_complete(value) if inspect.isawaitable(value) else value, _attributes(function)

    while True:
        reply = _outcome(functools.partial(run, connection.recv_bytes()))
        sys.stdout.flush()
        connection.send_bytes(reply)
