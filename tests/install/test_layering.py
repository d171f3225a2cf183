"""Who may include and link what."""

import re

import pytest

from support import SOURCE_DIR, built

PARTS = ["common", "tracker", "worker"]
PUBLIC = {header.name: part for part in PARTS for header in (SOURCE_DIR / part / "include/rallypoint").iterdir()}


def includes(directory):
    """(file, included path) for all C and C++ under a directory."""
    files = [file for file in (SOURCE_DIR / directory).rglob("*") if file.suffix in (".c", ".cpp", ".cu", ".h", ".hpp")]
    assert files
    pattern = re.compile(r'^\s*#\s*include [<"](.+?)[>"]', re.MULTILINE)
    return [(str(file.relative_to(SOURCE_DIR)), path) for file in files for path in pattern.findall(file.read_text())]


def owner(path):
    first, _, rest = path.partition("/")
    return PUBLIC[rest] if first == "rallypoint" else first


@pytest.mark.parametrize("part", PARTS)
def test_a_part_includes_only_itself_and_common(part):
    forbidden = {*PARTS, "tools", "tests", ".."} - {part, "common"}
    assert not [(file, path) for file, path in includes(part) if owner(path) in forbidden]


@pytest.mark.parametrize("directory", ["tools", "examples"])
def test_users_of_the_library_include_only_public_headers(directory):
    assert not [(file, path) for file, path in includes(directory) if path.split("/")[0] in [*PARTS, ".."]]


@pytest.mark.parametrize("part", PARTS)
def test_public_headers_include_only_each_other_and_the_standard_library(part):
    allowed = re.compile(r"rallypoint/[\w.]+|[a-z_]+|std\w+\.h")
    assert not [(file, path) for file, path in includes(f"{part}/include") if not allowed.fullmatch(path)]


def test_every_exported_type_belongs_to_the_release(processes):
    """Otherwise a binary of release 0.1.0, which had no such namespace, would link to it."""
    symbols = processes.run("nm", "-DC", "--defined-only", "--format=just-symbols", built("librallypoint.so")).stdout
    assert "rallypoint::v0_2::WorkerSettings" in symbols
    assert not re.findall(r"rallypoint::[A-Z]\w*", symbols)


def test_only_public_names_are_exported(processes):
    headers = "".join((SOURCE_DIR / part / "include/rallypoint" / name).read_text() for name, part in PUBLIC.items())
    public = set(re.findall(r"\w+", re.sub(r"//.*|/\*(.|\n)*?\*/|class State;|struct State;", "", headers)))
    symbols = processes.run("nm", "-DC", "--defined-only", "--format=just-symbols", built("librallypoint.so")).stdout
    names = [re.sub(r"^.* for |[(\[<].*|operator.*", "", symbol) for symbol in symbols.splitlines()]
    assert {"rp_join", "rallypoint::v0_2::Communicator::join"} <= set(names)
    assert not [name for name in names if not set(re.findall(r"\w+", name)) <= public]


@pytest.mark.parametrize("file", ["librallypoint.so", "tools/cli/rallypoint"])
def test_the_core_starts_without_the_optional_libraries(processes, file):
    loaded = processes.run("ldd", built(file)).stdout
    assert "libc.so" in loaded
    assert not re.search(r"lib(grpc|protobuf|cuda|nccl|ssl|crypto)", loaded)
