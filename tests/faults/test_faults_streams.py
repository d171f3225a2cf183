"""The streams over which links between hosts stripe long messages."""

import os
import re
import resource

import pytest
from puppets import SHORT, begin, kill, results, together

from support import wait_until

LONG = 1 << 19  # 2 MiB, in the puppet's 4-byte elements.
PORTS = "9000-9009"


def ports_dialled_from(host, address):
    """The local port of each connection that `host` has made to a worker at that address."""
    listing = host.shell(f"ss -Htn state established dst {address} dport ge :9000 dport le :9009")
    return {int(re.search(r":(\d+)\s", line)[1]) for line in listing.splitlines()}


def two_hosts(new_job, network, ranks_per_host=1, tracker=None, **settings):
    """The higher ranks, which dial, are on the second."""
    hosts = [network.add_host(), network.add_host()]
    job = new_job(2 * ranks_per_host, on=hosts[0], **(tracker or {}))
    job.form([host for host in hosts for _ in range(ranks_per_host)], ports=PORTS, **settings)
    return job, *hosts


def one_stream(job, first, second):
    """Makes the streams, and gives the dialler's port of one."""
    before = ports_dialled_from(second, first.address)
    together(job.workers, "allreduce", count=LONG)
    return min(ports_dialled_from(second, first.address) - before)


@pytest.mark.parametrize(
    ("ranks_per_host", "setting", "streams"), [(1, None, 8), (2, "auto", 8), (1, 3, 3), (1, "1", 0)]
)
def test_the_first_long_message_makes_a_links_streams(new_job, network, ranks_per_host, setting, streams):
    job, first, second = two_hosts(new_job, network, ranks_per_host, streams=setting)
    together(job.workers, "allreduce", count=1000)
    assert len(ports_dialled_from(second, first.address)) == ranks_per_host
    for kind in ("allreduce", "broadcast", "allgather", "reduce_scatter"):
        together(job.workers, kind, count=LONG + 1)
    assert len(ports_dialled_from(second, first.address)) == ranks_per_host + streams
    job.succeeds()


def test_streams_need_no_tracker(new_job, network):
    job, first, second = two_hosts(new_job, network)
    kill(job.tracker)
    together(job.workers, "allreduce", count=LONG)
    assert len(ports_dialled_from(second, first.address)) >= 9


@pytest.mark.parametrize("has_tracker", [True, False], ids=["tracker", "no tracker"])
@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"], ids=["silent", "reset"])
def test_one_broken_stream_is_named_like_a_broken_link(new_job, network, verdict, has_tracker):
    job, first, second = two_hosts(new_job, network, tracker={"heartbeat_timeout": SHORT})
    first.filter_input(f"tcp sport {one_stream(job, first, second)} {verdict}")
    if not has_tracker:
        kill(job.tracker)
    begin(job.workers, "allreduce", count=LONG)

    if has_tracker:
        error = job.fails(job.workers, "peer_lost")
        assert {error["rank"], error["other_rank"]} == {0, 1}
        assert "lost the link between them" in error["message"]
    for worker in job.workers:
        assert worker.error()["code"] == "peer_lost" and worker.error()["rank"] in (0, 1)


@pytest.mark.parametrize("late_rank", [0, 1])
def test_a_rank_that_is_late_for_the_first_long_call_is_not_a_silent_stream(new_job, network, late_rank):
    job, _, _ = two_hosts(new_job, network, tracker={"heartbeat_timeout": SHORT})
    early = job.workers[1 - late_rank].begin("allreduce", count=LONG)
    job.await_time_in_call(early, 1.5 * SHORT)
    job.workers[late_rank].do("allreduce", count=LONG)
    early.result()
    job.succeeds()


def test_streams_that_fall_silent_behind_a_sender_who_has_left_are_no_mismatch(new_job, network):
    job, first, second = two_hosts(new_job, network, tracker={"heartbeat_timeout": SHORT})
    (link,) = ports_dialled_from(second, first.address)
    one_stream(job, first, second)
    for port in ports_dialled_from(second, first.address) - {link}:
        second.filter_input(f"tcp dport {port} drop")
    root, receiver = begin(job.workers, "broadcast", count=40_000, root=0)
    root.result()
    root.begin("leave")
    assert "lost the link between them" in job.fails([receiver], "peer_lost")["message"]


@pytest.mark.parametrize("rank", [0, 1], ids=["acceptor", "dialler"])
def test_a_rank_without_descriptors_for_its_streams_says_so(new_job, network, rank):
    job, _, _ = two_hosts(new_job, network)
    together(job.workers, "barrier")
    pid = job.workers[rank].pid
    limit = len(os.listdir(f"/proc/{pid}/fd")) + 3
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
    begin(job.workers, "allreduce", count=LONG)
    assert re.search(r"needs \d more descriptor", job.fails(job.workers, "system", rank=rank)["message"])


def test_every_connection_between_hosts_is_kept_alive(new_job, network):
    job, first, second = two_hosts(new_job, network)
    together(job.workers, "allreduce", count=LONG)
    for host, end in ((first, "sport"), (second, "dport")):
        listing = f"ss -Htno state established {end} ge :9000 {end} le :9009"
        wait_until(lambda host=host, listing=listing: host.shell(listing).count("keepalive") == 9, "9 timers")


def test_the_next_generation_makes_streams_of_its_own(new_job, network):
    job, first, second = two_hosts(new_job, network, tracker={"max_restarts": 1})
    one_stream(job, first, second)
    kill(job.workers[1])
    assert job.workers[0].begin("allreduce", count=LONG).error()["rank"] == 1
    job.workers[0].begin("rejoin")
    job.replace(1, on=second, ports=PORTS)
    results(job.workers)
    together(job.workers, "allreduce", count=LONG)
    assert len(ports_dialled_from(second, first.address)) == 9


def test_a_rank_that_dies_behind_its_streams_is_named(new_job, network):
    job, first, second = two_hosts(new_job, network, ranks_per_host=2)
    one_stream(job, first, second)
    job.await_blocked(begin(job.all_but(0), "allreduce", count=LONG))
    kill(job.workers[3])
    job.workers[0].begin("allreduce", count=LONG)
    job.fails(job.all_but(3), "peer_lost", rank=3)


def test_a_long_call_against_a_short_one_is_a_mismatch(new_job, network):
    job, _, _ = two_hosts(new_job, network, ranks_per_host=2)
    begin(job.workers[:2], "allreduce", count=LONG)
    begin(job.workers[2:], "allreduce", count=1)
    job.fails(job.workers, "mismatch")


def with_second_interface(network):
    """Two hosts whose eth1 are cabled to each other."""
    hosts = [network.add_host(), network.add_host()]
    network.switch.shell(f"ip link add eth1 netns {hosts[0].pid} type veth peer name eth1 netns {hosts[1].pid}")
    for number, host in enumerate(hosts, 1):
        host.shell(f"ip address add 10.78.0.{number}/24 dev eth1; ip link set eth1 up")
    return hosts


def test_streams_take_turns_on_the_interfaces_that_host_lists(new_job, network):
    hosts = with_second_interface(network)
    job = new_job(2, on=hosts[0])
    job.form(hosts, ports=PORTS, host="eth0, 10.78.0.0/24")
    together(job.workers, "allreduce", count=LONG)
    for host in hosts:
        sent = int(re.search(r"eth1:(?:\s*\d+){8}\s+(\d+)", host.shell("cat /proc/net/dev"))[1])
        assert 2 * LONG <= sent < 3 * LONG
    job.succeeds()


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"], ids=["silent", "reset"])
def test_an_interface_that_fails_is_named_by_its_address(new_job, network, verdict):
    hosts = with_second_interface(network)
    job = new_job(2, on=hosts[0], heartbeat_timeout=SHORT)
    job.form(hosts, host="eth0,eth1")
    together(job.workers, "allreduce", count=LONG)
    hosts[0].filter_input(f"ip daddr 10.78.0.1 ip protocol tcp {verdict}")
    begin(job.workers, "allreduce", count=LONG)
    assert re.search(r"on a stream (to|of) 10\.78\.0\.[12];", job.fails(job.workers, "peer_lost")["message"])


@pytest.mark.parametrize(
    ("listed", "cause"),
    [("eth0,10.77.0.0/24", "lists 10.77.0.1 twice"), ("eth0,lo", "no other host can reach"), ("eth0,eth1", "is down")],
)
def test_a_list_of_interfaces_that_cannot_work_is_refused_at_once(new_job, network, listed, cause):
    host, _ = with_second_interface(network)
    host.shell("ip link set eth1 down")
    error = new_job(1, on=host).arrive(0, host=listed).error()
    assert error["code"] == "invalid_argument" and cause in error["message"]


def test_an_interface_that_cannot_be_reached_is_named_by_its_address(new_job, network):
    hosts = with_second_interface(network)
    job = new_job(2, on=hosts[0], heartbeat_timeout=SHORT)
    job.form(hosts, ports=PORTS, host="eth0,eth1")
    hosts[0].filter_input("ip daddr 10.78.0.1 ip protocol tcp reject with tcp reset")
    begin(job.workers, "allreduce", count=LONG)
    assert "cannot be reached at 10.78.0.1:9000" in job.fails(job.workers, "peer_lost", rank=0)["message"]
