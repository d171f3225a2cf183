"""Says where this process's threads are, when the tracker asks: files, lines and functions, and never values."""

import contextlib
import enum
import functools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD_LIBRARY = os.path.join(os.path.dirname(threading.__file__), "")
_OUR_PARENT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
# Those that every call passes through, so that their lines say nothing about the program.
_PLUMBING = ("rallypoint/", "_rallypoint_torch", "torch/")


class _Origin(enum.IntEnum):
    USER = 0
    PACKAGE = 1
    PLUMBING = 2


class _Frame(NamedTuple):
    file: bytes
    line: int
    function: bytes
    is_own: bool


class _Thread(NamedTuple):
    name: bytes
    frames: list[_Frame]


def describe(lines: dict[int, list[tuple[CodeType, int]]], joining_thread: int) -> list[_Thread]:
    """The thread that does the rank's work comes first. It runs on a thread that `threading` does not know."""
    names = {thread.ident or 0: thread.name for thread in threading.enumerate()}
    identify = functools.cache(_identify_file)
    ranked = []
    # The oldest first, since the last may be left out, and the order of `lines` differs between versions.
    for ident in [ident for ident in dict.fromkeys([*names, *lines]) if ident in lines]:
        stack = lines[ident]
        name = names.get(ident, f"thread {ident}")
        nearest = min((identify(code.co_filename)[1] for code, _ in stack), default=_Origin.PLUMBING)
        if nearest == _Origin.PLUMBING and name.startswith("rallypoint-"):
            continue
        order = (nearest == _Origin.PLUMBING, ident != joining_thread, ident != threading.main_thread().ident, nearest)
        ranked.append((order, _Thread(_encode(name), _frames(stack, identify, nearest))))
    return [thread for _, thread in sorted(ranked, key=lambda entry: entry[0])]


def _frames(
    stack: list[tuple[CodeType, int]], identify: Callable[[str], tuple[bytes, _Origin]], nearest: _Origin
) -> list[_Frame]:
    """A program that is installed has no frame outside the packages, and so theirs count as its own."""
    frames = []
    for code, line in stack:
        file, origin = identify(code.co_filename)
        frames.append(_Frame(file, max(line, 0), _encode(code.co_name), origin == nearest != _Origin.PLUMBING))
    return frames


def _identify_file(path: str) -> tuple[bytes, _Origin]:
    """Its name is cut to what is the same on every host."""
    if installed := _INSTALLED.match(path):
        name = path[installed.end() :]
        return _encode(name), _Origin.PLUMBING if name.startswith(_PLUMBING) else _Origin.PACKAGE
    if path.startswith(tuple(_OUR_PARENT + package for package in _PLUMBING)):
        return _encode(path.removeprefix(_OUR_PARENT)), _Origin.PLUMBING
    if path.startswith((_STANDARD_LIBRARY, "<frozen ")):
        return _encode(path.removeprefix(_STANDARD_LIBRARY)), _Origin.PLUMBING
    # An installed command's script only calls its package.
    if sys.executable and os.path.dirname(path) == os.path.dirname(sys.executable):
        return _encode(path), _Origin.PLUMBING
    with contextlib.suppress(OSError):  # The working directory may have been removed.
        path = path.removeprefix(os.getcwd() + "/")
    return _encode(path), _Origin.USER


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def place_of(exception: BaseException) -> str:
    """Such as " (at train.py:12 in step)": the user's innermost line that it came through, if there is one."""
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(exception.__traceback__)]
    frames = [frame for stack in describe({0: lines[::-1]}, 0) for frame in stack.frames if frame.is_own]
    return f" (at {frames[0].file.decode()}:{frames[0].line} in {frames[0].function.decode()})" if frames else ""
