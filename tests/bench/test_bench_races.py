"""Who runs which rounds in the speed benchmark, with times that the test chooses."""

import importlib
from collections import Counter
from pathlib import Path

import pytest

QUIET, NOISY = "allreduce:8", "allreduce:1024"


@pytest.fixture
def race(monkeypatch, tmp_path):
    """`race(script, ...)` runs 2 ranks. The script gives each entrant's time by round, and None where it hangs."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    for name in ("BUILD", "PEERS", "PYTHON"):
        monkeypatch.setenv(f"RALLYPOINT_BENCH_{name}", str(tmp_path / name))
    races = importlib.import_module("tools.bench.speed.races")
    contenders = importlib.import_module("tools.bench.speed.contenders")

    def run(script, rounds, most_rounds=0, twin=(1,)):
        """Our time is always 1, and so is the twin's but in NOISY. A script's last time repeats."""
        ran = Counter()

        def time_job(entrant, count, cells, *settings):
            times = {}
            for cell in cells:
                planned = twin if (entrant.name, cell) == ("ours, twin", NOISY) else script.get(entrant.name, [1])
                times[cell] = planned[min(ran[entrant.name, cell], len(planned) - 1)]
                ran[entrant.name, cell] += 1
            return {cell: seconds for cell, seconds in times.items() if seconds is not None}

        monkeypatch.setattr(races, "time_job", time_job)
        ours = contenders.Rallypoint("ours", contenders.OURS, "tcp")
        entered = races.Race(ours, tuple(contenders.Gloo(name, "ring") for name in script)).with_twin()
        plan = races.Plan(rounds, most_rounds, None, None, None, None, None, None)
        times = races.time_cells(plan, [entered], [2], [QUIET, NOISY])
        return ran, times.leads(entered, 2, NOISY), times.noise(entered, 2, NOISY)

    return run


def test_the_further_behind_a_peer_is_the_sooner_it_leaves(race):
    script = {"best": [2], "close": [2.2], "behind": [3], "far": [5], "hopeless": [11]}
    ran, leads, _ = race(script, rounds=7)
    assert [ran[name, QUIET] for name in script] == [7, 5, 3, 2, 1]
    assert leads == [2] * 7


def test_a_peer_with_one_bad_round_stays_and_sets_the_lead(race):
    _, leads, _ = race({"steady": [3], "unlucky": [9, 2]}, rounds=7)
    assert leads == [9, *[2] * 6]


def test_the_peer_with_the_best_median_stays_although_it_wins_no_round(race):
    script = {"steady": [3], "a": [2, 5, 5] * 2, "b": [5, 2, 5] * 2, "c": [5, 5, 2] * 2}
    assert race(script, rounds=6)[1] == [3] * 6


def test_a_peer_that_hangs_is_not_run_again_but_its_rounds_count(race):
    ran, leads, _ = race({"hanging": [2, None], "slower": [3]}, rounds=4)
    assert (ran["hanging", NOISY], leads) == (2, [2])
    assert race({"late": [*[0.8] * 5, None], "slower": [3]}, rounds=7)[1] == [0.8] * 5


def test_only_a_noisy_cell_gets_further_rounds_and_only_until_it_settles(race):
    ran, leads, noise = race({"peer": [2]}, rounds=3, most_rounds=20, twin=[1.5, 1.5, 1])
    assert (ran["ours", QUIET], ran["ours", NOISY]) == (3, 7)
    assert leads == [2] * 7 and 1 < noise < 1.1


def test_a_median_near_1_does_not_settle_a_cell_whose_rounds_scatter(race):
    ran, _, _ = race({"peer": [2]}, rounds=3, most_rounds=9, twin=[0.5, 1, 2] * 3)
    assert ran["ours", NOISY] == 9


def test_a_cell_that_never_settles_stops_at_the_cap(race):
    ran, _, noise = race({"peer": [2]}, rounds=3, most_rounds=9, twin=[0.5])
    assert (ran["ours", NOISY], noise) == (9, pytest.approx(2))
