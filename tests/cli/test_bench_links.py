"""`rallypoint bench --links`, on network namespaces with shaped links."""

import json
import re
import sys

import pytest

from support import COMMAND

LINKS = [COMMAND, "bench", "--links"]
# In Mbit/s. Even the faster is so slow that the shaping limits it, and not the CPUs of a crowded machine.
USUAL, SLOW = 40, 2


def shape(place, device, megabits):
    """Limits what leaves by `device`. The queue is long enough to drop nothing."""
    place.shell(f"tc qdisc replace dev {device} root tbf rate {megabits}mbit burst 4k limit 4m")


@pytest.fixture
def add_hosts(network):
    def add(count):
        for _ in range(count):
            shape(network.add_host(), "eth0", USUAL)
        return network.hosts

    return add


@pytest.fixture
def measure(processes, start_tracker):
    """Runs a rank on each of `hosts`, and gives rank 0."""

    def run(hosts, *flags, seconds=0, env=None):
        tracker = start_tracker(len(hosts), host=hosts[0].address, on=hosts[0])
        environment = tracker.env | (env or {})
        ranks = [
            processes.start(*LINKS, "--seconds", seconds, *flags, env=environment | {"RALLYPOINT_TASK_ID": i}, on=host)
            for i, host in enumerate(hosts)
        ]
        assert [process.wait() for process in [*ranks, tracker]] == [0] * (len(hosts) + 1)
        assert not any(rank.output for rank in ranks[1:])
        return ranks[0]

    return run


def test_a_host_that_sends_slowly_is_named(add_hosts, measure):
    hosts = add_hosts(3)
    shape(hosts[1], "eth0", SLOW)
    # As if each rank had a launcher of its own, which must not make it a host of its own.
    ranks = [hosts[0], hosts[0], hosts[1], hosts[2], hosts[1]]
    report = json.loads(measure(ranks, "--json", env={"RALLYPOINT_LOCAL_RANK": 0}).stdout)

    assert [(host["rank"], host["name"]) for host in report["hosts"]] == [(0, "node1"), (2, "node2"), (3, "node3")]
    assert report["verdict"] == "slow"
    # A crowded machine may add findings, of latency above all, but no bandwidth that is as far off as this one.
    worst = next(finding for finding in report["slow"] if finding["in"] != "latency")
    assert (worst["kind"], worst["rank"], worst["name"], worst["in"]) == ("host", 2, "node2", "sending")
    assert sorted((link["from"], link["to"]) for link in report["links"]) == [
        (one, other) for one in (0, 2, 3) for other in (0, 2, 3) if one != other
    ]
    for link in report["links"]:
        limit = (SLOW if link["from"] == 2 else USUAL) * 1e6 / 8
        assert 0 < link["bytes_per_second"] < 2 * limit
        assert 0 < link["one_flow_bytes_per_second"] < 2 * limit
        assert link["times_measured"] == 3 or link["from"] != 2


def test_a_host_that_receives_slowly_is_named_by_rank_and_as_text(processes, network, add_hosts, measure):
    hosts = add_hosts(3)
    for host in hosts:
        processes.run(sys.executable, "-c", r"import socket; socket.sethostname('same\x1b[2J')", on=host)
    shape(network.switch, "port3", SLOW)
    text = measure(hosts).stdout
    assert re.search(r"^Slow host: same\\x1b\[2J \(rank 2\) receives [\d.]+ [kM]bit/s, against ", text, re.MULTILINE)
    assert "\x1b" not in text


def test_two_hosts_get_figures_but_no_verdict(add_hosts, measure):
    text = measure(add_hosts(2)).stdout
    for sender, receiver in [(1, 2), (2, 1)]:
        assert re.search(
            rf"node{sender} \(rank \d\) +node{receiver} \(rank \d\) +[\d.]+ [um]s( +[\d.]+ .bit/s){{2}}\n", text
        )
    assert text.endswith("there is nothing to compare it with.\n")


def test_a_rank_that_sits_out_may_wait_for_longer_than_its_timeout(processes, add_hosts, start_tracker):
    first, second = add_hosts(2)
    tracker = start_tracker(3, host=first.address, on=first)
    ranks = [
        processes.start(*LINKS, env=tracker.env | {"RALLYPOINT_TASK_ID": task, "RALLYPOINT_TIMEOUT": limit}, on=host)
        for task, (host, limit) in enumerate([(first, None), (second, None), (second, 0.1)])
    ]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]


@pytest.mark.parametrize("launcher", [[], [COMMAND, "run", "-n", 3]], ids=["alone", "in a job"])
def test_one_host_is_wrong_usage(processes, launcher):
    command = processes.run(*launcher, *LINKS, status=2)
    assert "--links measures between hosts, but this job has only" in command.stderr
    assert not command.stdout


@pytest.mark.parametrize("flag", ["--workers=2", "--collective=broadcast", "--device=host", "--sizes=1M"])
def test_flags_that_do_not_apply_are_refused_by_name(processes, flag):
    assert f"{flag.partition('=')[0]} does not apply to --links" in processes.run(*LINKS, flag, status=2).stderr
