"""What a function under `rallypoint.run` sees of the script that it came from."""

import sys
import textwrap

import pytest


@pytest.fixture
def run_file(processes, tmp_path):
    def run(text, *arguments):
        (tmp_path / "train.py").write_text(
            "import rallypoint as rp\nprint('the script runs')\n" + textwrap.dedent(text)
        )
        first, *rest = processes.run(sys.executable, tmp_path / "train.py", *arguments).stdout.splitlines()
        assert first == "the script runs"
        return rest

    return run


def test_arguments_path_and_names(run_file, tmp_path):
    (tmp_path / "beside.py").write_text("answer = 42")
    script = """
        import functools, pickle, sys, threading

        class Model:
            def size(self):
                return size

        class Unmentioned:
            def size(self):
                return size

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def square(number):
            return number * number

        def work(comm, function, saved):
            global size
            import __main__, beside
            size = 2
            assert all(pickle.loads(pickle.dumps(each)) is each for each in (Model, square, function, work, fibonacci))
            assert not hasattr(__main__, "undefined") and not hasattr(__main__, "lock")
            return sys.argv, __file__, beside.answer, fibonacci(10), Model().size(), pickle.loads(saved).size()

        size, lock = 1, threading.Lock()
        results = rp.run(work, per_rank=[square, fibonacci], args=[pickle.dumps(Unmentioned())])
        print(results == [(sys.argv, __file__, 42, 55, 2, 2)] * 2 or results, size)
    """
    assert run_file(script, "--rate", "a b") == ["True 1"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_in_a_rank_has_the_scripts_functions_and_does_not_run_it(run_file, method):
    script = """
        import multiprocessing, sys

        def scale(number):
            return factor * number, __file__ == sys.argv[0]

        def work(comm):
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                return pool.map(scale, [2])

        factor = 3
        print(rp.run(work, 1))
    """
    assert run_file(script, method) == ["[[(6, True)]]"]


def test_a_module_run_as_a_script_imports_from_its_package(processes, tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/sibling.py").write_text("answer = 42")
    script = (
        "import rallypoint as rp\ndef work(comm):\n from .sibling import answer\n return answer\nprint(rp.run(work, 1))"
    )
    (tmp_path / "package/train.py").write_text(script)
    env = {"PYTHONWARNINGS": "error"}
    assert processes.run(sys.executable, "-m", "package.train", cwd=tmp_path, env=env).stdout == "[42]\n"


def test_a_traceback_shows_the_lines_of_a_notebooks_cell(run_file):
    """The cell is a stand-in: its source is only in `linecache`, where IPython puts it."""
    script = r"""
        import linecache
        lines = ["def work(comm):\n", "    return 1 / comm.rank  # in the cell\n"]
        linecache.cache["<cell 1>"] = (0, None, lines, "<cell 1>")
        exec(compile("".join(lines), "<cell 1>", "exec"))
        try:
            rp.run(work, 1)
        except rp.Error as error:
            print(error)
    """
    assert "    return 1 / comm.rank  # in the cell" in run_file(script)
