"""A time limit for a whole reply. A socket's timeout limits only silence, so one byte now and then defeats it."""

import http.client
import io
import socket
import time
from contextvars import ContextVar
from functools import cache
from typing import Any

from requests.adapters import HTTPAdapter

_deadline: ContextVar[float] = ContextVar("deadline")


class DeadlineAdapter(HTTPAdapter):
    def send_by(self, deadline: float, request: Any, **options: Any) -> Any:
        """As `send`, but reading the reply's head or body times out at `deadline`, a monotonic time."""
        _deadline.set(deadline)
        return self.send(request, **options)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _with_deadline(type(pool).ConnectionCls)
        return pool


@cache
def _with_deadline(connection_class: type) -> type:
    return type(connection_class.__name__, (connection_class,), {"response_class": _Response})


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock, _deadline.get()))


class _Reader(io.RawIOBase):
    def __init__(self, stream: Any, sock: socket.socket, deadline: float) -> None:
        self._stream = stream
        self._socket = sock
        self._deadline = deadline
        self._longest_silence = sock.gettimeout() or 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        if left < self._longest_silence:
            self._socket.settimeout(left)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()
