"""The `fanin` command.

Each subcommand is a module with `add_arguments`, `run`, which returns what `--json` prints, and `describe`,
which puts that in words. Torch and the readers are imported inside `run`, so that help is quick.
"""

import argparse
import atexit
import gc
import json
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from fanin.cli import explain, info, partition, predict, train

_COMMANDS = {"info": info, "train": train, "predict": predict, "partition": partition, "explain": explain}
_INTERRUPTED = 130
_YOUNG_COLLECTIONS_FOR_A_FULL_ONE = 200


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fanin: error: {message} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status. Only the result goes to standard output."""
    if argv is None:  # the process is ours
        _spare_full_collections()
    arguments = _parser().parse_args(argv)
    command = _COMMANDS[arguments.command]
    logging.basicConfig(format="fanin: warning: %(message)s")
    try:
        result = command.run(arguments)
    except KeyboardInterrupt as advice:
        print("; ".join(["fanin: interrupted", *map(str, advice.args)]), file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if arguments.traceback:
            raise
        print(f"fanin: error: {_printable(_one_line(error))}", file=sys.stderr)
        return 1
    if result is not None:  # as on every rank but the first
        print(json.dumps(result) if arguments.json else _printable(command.describe(result)))
    return 0


def _spare_full_collections() -> None:
    """Loading torch and PyG makes objects that last. Searching them for garbage can take over a second."""
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_FOR_A_FULL_ONE)
    atexit.register(gc.freeze)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="fanin",
        description="Fast graph neural networks.",
        epilog=f"example: {train.EXAMPLE}",
    )
    parser.add_argument("--version", action="version", version=f"fanin {version('fanin')}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            description=command.__doc__,
            epilog=f"example: {command.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        subparser.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser


def _printable(text: str) -> str:
    """A file's own text must not steer the terminal, nor fail on one that lacks its characters."""
    text = "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _one_line(error: Exception) -> str:
    message = " ".join(str(error).splitlines())
    if isinstance(error, ValueError | OSError | FloatingPointError):
        return message
    # Torch reports a failed allocation on the CPU as a plain RuntimeError.
    if isinstance(error, MemoryError) or "allocate memory" in message:
        return f"the data or the model does not fit in memory ({message})"
    return f"{type(error).__name__}: {message} (--traceback shows where)"
