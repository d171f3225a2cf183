"""The package's one exception type."""

import builtins
import traceback
from collections.abc import Mapping
from typing import Any

_CULPRIT_FIELDS = ("rank", "task_id", "host", "other_rank")


class Error(RuntimeError):
    """A failure, with its cause and remedy as the text.

    Attributes:
        code: "invalid_argument", "refused", "timeout", "peer_lost", "aborted", "mismatch", "tracker_lost",
            "cancelled", "state_lost", "device", "unsupported" or "system". Later releases may add codes.
        rank, task_id, host: The culprit, where there is one, and otherwise None.
        other_rank: The other end of a broken link, or the rank that the culprit disagrees with.
    """

    __module__ = "rallypoint"

    def __init__(
        self,
        code: str,
        message: str,
        *,
        rank: int | None = None,
        task_id: str | None = None,
        host: str | None = None,
        other_rank: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.rank = rank
        self.task_id = task_id
        self.host = host
        self.other_rank = other_rank

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.code, str(self)), self.__dict__


def invalid(message: str) -> Error:
    return Error("invalid_argument", message)


def expect_root(root: int, ranks: int) -> int:
    """Before a rank acts on not being the root."""
    if not 0 <= root < ranks:
        raise invalid(f"root is {root}; expected a rank from 0 to {ranks - 1}")
    return root


def error_from_status(cause: Mapping[str, Any], details: str = "") -> Error:
    """`cause` is shaped like the `failure` of a tracker's status."""
    culprit = {key: cause[key] for key in _CULPRIT_FIELDS if cause.get(key, "") != ""}
    return Error(cause["code"], f"{cause['message']}\n\n{details}".rstrip(), **culprit)


def encodable(text: str) -> str:
    """File names and the like can hold lone surrogates, which have no UTF-8 form."""
    return text.encode(errors="backslashreplace").decode()


def describe(exception: BaseException) -> str:
    """The last line of its traceback, such as "ValueError: no rows". A group's members follow it."""
    text = encodable("".join(traceback.format_exception_only(exception)).strip())
    if isinstance(exception, getattr(builtins, "BaseExceptionGroup", ())):
        text += ": " + "; ".join(map(describe, exception.exceptions))  # type: ignore[attr-defined]
    return text


def is_clean_exit(exception: BaseException) -> bool:
    """Whether it ends a program with status 0."""
    if not isinstance(exception, SystemExit):
        return False
    return exception.code is None or (isinstance(exception.code, int) and exception.code == 0)
