"""Joins the process group, and says which rank this is."""

from __future__ import annotations

import datetime
import ipaddress
import multiprocessing.util
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import psutil
import torch
import torch.distributed as dist

from fanin.distributed.links import addresses, connect, publish
from fanin.distributed.watch import Fault, Watch, failure, patience

LOOPBACK = "127.0.0.1"
# The watch finds dead and idle ranks. This only bounds the wait for one that computes without end.
_LONGEST_STEP = datetime.timedelta(hours=12)
_watch: Watch | None = None


def rank() -> int:
    """This process's number, which is 0 outside a process group."""
    return dist.get_rank() if dist.is_initialized() else 0


def ranks() -> int:
    """How many processes run together."""
    return dist.get_world_size() if dist.is_initialized() else 1


def join() -> None:
    """Joins the process group that torchrun's variables describe, unless there is a group or no variable.

    Tensors on the CPU travel by Gloo and those on a GPU by NCCL, which has not been run. From here on, when a
    rank fails, dies or hangs, every other prints the cause and exits.
    """
    if dist.is_initialized() or not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return
    store, rank, ranks = next(dist.rendezvous("env://", timeout=datetime.timedelta(seconds=patience())))
    launcher = os.getppid() if dist.is_torchelastic_launched() else None
    enter(store, rank, ranks, _own_address(store, rank, ranks), _print, launcher)
    show = sys.excepthook

    def show_and_tell(kind: Any, error: BaseException, trace: Any) -> None:
        show(kind, error, trace)
        fail(error)

    sys.excepthook = show_and_tell


def enter(
    store: dist.Store,
    rank: int,
    ranks: int,
    address: str,
    report: Callable[[Fault], None],
    launcher: int | None,
) -> None:
    """Starts the watch and the process group, which listen only on the interface that has this address."""
    global _watch
    for name, found in psutil.net_if_addrs().items():
        if any(each.address == address for each in found):
            if _is_loopback(address):
                os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = name
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    if ranks > 1:
        links, word = connect(store, rank, ranks, address, patience())
        store = dist.PrefixStore(word, store)
        _watch = Watch(rank, links, report, launcher)
        # Unlike `atexit`, this also runs in a process that multiprocessing forked, and not in a loader's.
        multiprocessing.util.Finalize(None, _watch.close, exitpriority=0)
    backend = "gloo"
    if torch.cuda.is_available() and dist.is_nccl_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl"
    show = sys.excepthook
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=_LONGEST_STEP)
    # Torch's hook would put the rank before each line of a traceback.
    sys.excepthook = show


def fail(error: BaseException) -> Fault:
    """Stops the other ranks because of an error in this one, which the caller goes on to report."""
    return _watch.fail(error) if _watch else failure(rank(), error)


def _print(fault: Fault) -> None:
    os.write(2, f"fanin: error: {fault.message}\n".encode(errors="replace"))


def _own_address(store: dist.Store, rank: int, ranks: int) -> str:
    """Where the other ranks can reach this one."""
    if os.environ.get("LOCAL_WORLD_SIZE") == str(ranks):
        return LOOPBACK
    chosen = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
    address = _address_of(chosen) if chosen else _address_toward(os.environ["MASTER_ADDR"])
    publish(store, rank, address)
    # On many machines their own name means loopback, so the first node has to see where the others are.
    if _is_loopback(address) and not chosen:
        for other in addresses(store, ranks, patience()):
            if not _is_loopback(other):
                return _address_toward(other)
    return address


def _address_of(interface: str) -> str:
    for each in sorted(psutil.net_if_addrs().get(interface, []), key=lambda each: each.family):
        if each.family in (socket.AF_INET, socket.AF_INET6):
            return each.address
    raise ValueError(f"GLOO_SOCKET_IFNAME names {interface}, but no such interface has an address here")


def _address_toward(host: str) -> str:
    routes = socket.getaddrinfo(host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(routes, key=lambda route: route[0])
    # Connecting a datagram socket only picks the route; nothing is sent.
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
