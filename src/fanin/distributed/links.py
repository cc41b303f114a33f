"""Connects every rank to rank 0, apart from torch's own connections, to carry lines of JSON."""

from __future__ import annotations

import contextlib
import json
import secrets
import socket
import time
from typing import Any

import torch.distributed as dist

_LONGEST_LINE = 1 << 16
_GREETING_SECONDS, _RETRY_SECONDS = 5.0, 0.1


class Link:
    """One end of a connection."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._partial = connection, b""

    def send(self, **message: Any) -> None:
        """A broken connection is left for the receiving side to notice."""
        with contextlib.suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        """The messages that one read completes. Raises `ConnectionError` at the end."""
        if not (data := self.socket.recv(_LONGEST_LINE)):
            raise ConnectionError("the connection was closed")
        *lines, self._partial = (self._partial + data).lstrip().split(b"\n")
        if len(self._partial) > _LONGEST_LINE:
            raise ValueError("a message is too long")
        return [dict(json.loads(line)) for line in lines]

    def greeting(self) -> dict[str, Any]:
        """The first message, and nothing of what follows it."""
        with self.socket.makefile("rb", buffering=0) as file:
            return dict(json.loads(file.readline(_LONGEST_LINE)))


def connect(
    store: dist.Store, rank: int, ranks: int, address: str, seconds: float
) -> tuple[dict[int, Link], str]:
    """This rank's links by the rank at their other end, and a word that names this start of the run."""
    deadline = time.monotonic() + seconds
    links, word = _accept(store, ranks, address, deadline) if rank == 0 else _call(store, rank, deadline)
    for link in links.values():
        link.socket.setblocking(False)
    return links, word


def addresses(store: dist.Store, ranks: int, seconds: float) -> list[str]:
    """What each rank has given to `publish`."""
    deadline, missing = time.monotonic() + seconds, list(range(ranks))
    while missing := [rank for rank in missing if not store.check([f"fanin/address/{rank}"])]:
        if time.monotonic() > deadline:
            raise _absence(missing)
        time.sleep(_RETRY_SECONDS)
    return [store.get(f"fanin/address/{rank}").decode() for rank in range(ranks)]


def publish(store: dist.Store, rank: int, address: str) -> None:
    store.set(f"fanin/address/{rank}", address)


def named(ranks: list[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def _accept(store: dist.Store, ranks: int, address: str, deadline: float) -> tuple[dict[int, Link], str]:
    links: dict[int, Link] = {}
    word, family = secrets.token_hex(8), socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 0), family=family, backlog=ranks) as listener:
        listener.settimeout(_RETRY_SECONDS)
        store.set("fanin/hub", json.dumps([address, listener.getsockname()[1], word]))
        while (missing := sorted(set(range(1, ranks)) - set(links))) and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError, TypeError):
                link = Link(listener.accept()[0])
                link.socket.settimeout(_GREETING_SECONDS)
                greeting = link.greeting()
                if greeting.get("word") == word and greeting.get("rank") in missing:
                    links[greeting["rank"]] = link
    for link in links.values():
        link.send(missing=missing)
    if missing:
        raise _absence(missing)
    return links, word


def _call(store: dist.Store, rank: int, deadline: float) -> tuple[dict[int, Link], str]:
    problem = ""
    # After a restart the store may still hold the last start's address, so it is read anew for each try.
    while (left := deadline - time.monotonic()) > 0:
        if store.check(["fanin/hub"]):
            address, port, word = json.loads(store.get("fanin/hub"))
            try:
                link = Link(socket.create_connection((address, port), _GREETING_SECONDS))
                link.send(word=word, rank=rank)
                link.socket.settimeout(left + _GREETING_SECONDS)
                missing = link.greeting()["missing"]
            except (OSError, ValueError) as error:
                problem = f"; at {address}: {error}"
            else:
                if missing:
                    raise _absence(missing)
                return {0: link}, word
        time.sleep(_RETRY_SECONDS)
    raise _absence([0], problem)


def _absence(ranks: list[int], problem: str = "") -> TimeoutError:
    return TimeoutError(f"{named(ranks)} did not join the run in time (FANIN_TIMEOUT sets how long){problem}")
