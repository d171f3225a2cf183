"""How a program that joined without `with` ends decides the verdict."""

import textwrap

import pytest

import rallypoint as rp
from support import DEADLINE

PROGRAM = """
import asyncio, concurrent.futures, multiprocessing, sys, threading

fork = multiprocessing.get_context("fork")

def work():
    comm = rp.join()
    comm.barrier()
    {ending}

def finished(runner):
    runner.start()
    runner.join()

def linger():
    threading.Thread(target=threading.Event().wait).start()

async def work_later():
    work()

{start}
"""
STARTS = {
    "main thread": "work()",
    "exit with the result": "sys.exit(work())",
    "own excepthook": "kept = rp.join(backend='solo'); sys.excepthook = print; work()",
    "thread": "threading.excepthook = print; finished(threading.Thread(target=work))",
    "forked child": "finished(fork.Process(target=work))",
    "coroutine": "asyncio.run(work_later())",
    "thread pool": "concurrent.futures.ThreadPoolExecutor().submit(work)",
    "process pool": "with concurrent.futures.ProcessPoolExecutor(1, fork) as pool: pool.submit(work).exception()",
    "multiprocessing pool": "pool = fork.Pool(1); pool.apply_async(work); threading.Event().wait()",
}


@pytest.fixture
def alone():
    with rp.Tracker(1, host="127.0.0.1") as tracker:
        yield tracker


def expect_abort(tracker, text):
    with pytest.raises(rp.Error, match=text) as caught:
        tracker.wait(DEADLINE)
    assert caught.value.code == "aborted"


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("ending", ["raise OSError('disk full')", "sys.exit('disk full')"])
def test_a_failure_aborts_with_its_text(script, alone, start, ending):
    script(PROGRAM.format(ending=ending, start=STARTS[start]), alone, 0)
    expect_abort(alone, "disk full")


@pytest.mark.parametrize("start", ["main thread", "thread", "forked child"])
@pytest.mark.parametrize("ending", ["linger(); raise OSError('disk full')", "linger(); sys.exit('disk full')"])
def test_a_thread_that_lives_on_does_not_delay_the_abort(script, alone, start, ending):
    script(PROGRAM.format(ending=ending, start=STARTS[start]), alone, 0)
    expect_abort(alone, "disk full")


@pytest.mark.parametrize("start", ["main thread", "thread", "forked child"])
@pytest.mark.parametrize(
    "ending",
    [
        "globals()['kept'] = comm",
        "sys.exit(0)",
        "try: sys.exit('caught')\n    except SystemExit as caught: caught.code",
        "finished(threading.Thread(target=lambda: 1 / 0))",
        "finished(fork.Process(target=sys.exit, args=['a helper']))",
    ],
    ids=["kept open", "status 0", "caught", "in another thread", "in another process"],
)
def test_other_endings_are_no_failure(script, alone, start, ending):
    child = script(PROGRAM.format(ending=ending, start=STARTS[start]), alone, 0)
    assert alone.wait(DEADLINE)
    assert child.wait() == 0


@pytest.mark.parametrize(
    "pool", ["concurrent.futures.ThreadPoolExecutor(1)", "concurrent.futures.ProcessPoolExecutor(1, fork)"]
)
def test_a_pools_later_task_may_fail(script, alone, pool):
    start = f"with {pool} as pool: [pool.submit(*task).exception() for task in [[rp.init], [int, 'x'], [rp.finalize]]]"
    script(PROGRAM.format(ending="", start=start), alone, 0)
    assert alone.wait(DEADLINE)


def test_a_spawned_child_aborts_too(script, alone):
    body = """
        import multiprocessing
        work = "import rallypoint as rp; comm = rp.join(); raise OSError('disk full')"
        multiprocessing.get_context("spawn").Process(target=exec, args=[work, {}]).start()
    """
    script(textwrap.dedent(body), alone, 0)
    expect_abort(alone, "OSError: disk full")


@pytest.mark.parametrize(
    ("argument", "status", "printed"), [("'why'", 1, "why\n"), ("3", 3, ""), ("(1, 2)", 1, "(1, 2)\n")]
)
def test_the_program_exits_as_it_would_have(script, alone, argument, status, printed):
    child = script(f"import sys; comm = rp.join(log_level='off'); sys.exit({argument})", alone, 0)
    assert (child.wait(), child.output) == (status, printed)
    expect_abort(alone, "SystemExit")


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("rp.join().allreduce({}['the key'])", "KeyError: 'the key'"),
        ("comm = rp.join(); raise ValueError('first line\\nsecond line')", "first line\n.*second line"),
        ("rp.init(); raise ValueError('by init')", "ValueError: by init"),
        ("rp.join().recover(lambda state: int('in recover'))", "ValueError: .*in recover"),
        (
            "def main():\n comm = rp.join(); 1 / 0\ntry: main()\nexcept Exception: raise SystemExit('wrapped')",
            "wrapped",
        ),
    ],
)
def test_no_exception_loses_its_text(script, alone, ending, text):
    script(ending, alone, 0)
    expect_abort(alone, text)
