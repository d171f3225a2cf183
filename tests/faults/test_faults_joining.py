"""Faults while a group forms."""

import os
import re
import resource
import signal
from pathlib import Path

import pytest
from puppets import SHORT, TOKEN, Puppet, await_wakeups, begin, freeze, kill, results, thread_statuses

from support import COMMAND, wait_until


def use_hosts_file(host, directory, text):
    """Makes a file the host's only source of names, and returns it."""
    (directory / "nsswitch.conf").write_text("hosts: files\n")
    host.replace_file("/etc/nsswitch.conf", directory / "nsswitch.conf")
    hosts = directory / f"hosts-{host.pid}"
    hosts.write_text(text)
    host.replace_file("/etc/hosts", hosts)
    return hosts


def refused_connections(host):
    counters = Path(f"/proc/{host.pid}/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in counters if line.startswith("Tcp:"))
    return int(values[names.index("AttemptFails")])


def test_workers_wait_for_a_name_that_does_not_resolve_and_then_for_a_tracker(processes, new_job, isolated, tmp_path):
    hosts = use_hosts_file(isolated, tmp_path, "")
    settings = {"tracker": "late.test:9091", "token": TOKEN}
    workers = [Puppet(processes, on=isolated).begin("join", settings=settings) for _ in range(2)]
    impatient = Puppet(processes, on=isolated).begin("join", settings=settings | {"retry": 6}).error()
    assert impatient["code"] == "timeout" and "late.test" in impatient["message"]

    hosts.write_text("127.0.0.1 late.test\n")
    wait_until(lambda: refused_connections(isolated) >= 2, "attempts to connect")
    job = new_job(2, on=isolated, port=9091, token=TOKEN)

    results(workers)
    job.succeeds(workers)


def test_a_tracker_that_never_appears_is_named_at_join_timeout(processes, isolated):
    settings = {"tracker": "127.0.0.1:9091", "token": TOKEN, "join_timeout": 0.5}
    error = Puppet(processes, on=isolated).begin("join", settings=settings).error()
    assert error["code"] == "timeout"
    assert "127.0.0.1:9091" in error["message"] and "refused" in error["message"]


def test_a_worker_that_never_arrives_is_named_to_all(new_job):
    job = new_job(4, join_timeout=2 * SHORT)
    workers = [job.puppet(task) for task in (0, 1, 3)]
    begin(workers, "join")

    status = job.await_members(*workers)
    assert "3 of 4" in status["summary"] and status["missing"] == ["2"]

    message = job.fails(workers, "timeout")["message"]
    assert "3 of 4" in message and re.search(r"missing\D*2", message) and re.search(r"0\D+1\D+3", message)


def test_one_worker_too_many_is_refused_alone(new_job):
    job = new_job(2)
    job.form()
    error = job.arrive("extra").error()
    assert error["code"] == "refused" and "2" in error["message"]
    job.succeeds()


@pytest.mark.parametrize("formed", [False, True], ids=["gathering", "running"])
def test_the_task_id_of_a_live_worker_is_refused_with_its_source(new_job, formed):
    job = new_job(2)
    workers = job.form() if formed else [job.arrive(0)]
    holder = job.await_members(*workers)["workers"][0]

    error = job.arrive(None, env={"SLURM_PROCID": 0}).error()
    assert error["code"] == "refused"
    assert '"0"' in error["message"] and "SLURM_PROCID" in error["message"] and holder["host"] in error["message"]

    if not formed:
        workers.append(job.arrive(1))
    results(workers)
    job.succeeds(workers)


def test_a_newcomer_takes_the_task_id_of_a_frozen_worker(new_job):
    job = new_job(2, heartbeat_timeout=SHORT)
    holder = job.arrive(0)
    job.await_members(holder)
    freeze(holder)

    newcomer = job.arrive(0)
    job.await_members(newcomer)
    workers = [newcomer, job.arrive(1)]
    assert [place["rank"] for place in results(workers)] == [0, 1]

    holder.signal(signal.SIGCONT)
    assert holder.error()["code"] == "refused"
    job.succeeds(workers)


def test_a_worker_that_dies_before_the_group_is_full_can_come_again(new_job):
    job = new_job(3)
    first, doomed = job.arrive(0), job.arrive(1)
    job.await_members(first, doomed)
    kill(doomed)

    workers = [first, job.arrive(1), job.arrive(2)]
    assert [place["rank"] for place in results(workers)] == [0, 1, 2]
    job.succeeds(workers)


@pytest.mark.parametrize("token", ["the token of another job", None], ids=["wrong", "none"])
def test_a_worker_of_another_job_is_refused_and_takes_no_place(new_job, token):
    job = new_job(2)
    error = job.arrive(0, env={"RALLYPOINT_TOKEN": token}).error()
    assert error["code"] == "refused" and "RALLYPOINT_TOKEN" in error["message"]
    assert job.tracker.status()["workers"] == []

    job.form()
    job.succeeds()
    assert job.tracker.token not in job.tracker.stderr + error["message"]


def test_a_worker_with_a_token_refuses_a_tracker_without_one(new_job):
    error = new_job(1, no_token=True).arrive(0, token=TOKEN).error()
    assert error["code"] == "refused" and "token" in error["message"]


@pytest.mark.parametrize("victim", [0, 2])
def test_a_death_at_every_step_of_linking_up_is_named_to_all(job_on_each_transport, victim):
    """The victim dies at its first socket call after it is admitted, then in a new job at its second, and so on."""
    for step in range(1, 100):
        job = job_on_each_transport(3)
        doomed = job.puppet(victim)
        doomed.do("set_trap", socket_call=step)
        job.await_members(doomed.begin("join"))
        doomed.signal(signal.SIGUSR2)
        doomed.expect("trap armed")
        others = [job.arrive(rank) for rank in range(3) if rank != victim]

        wait_until(lambda doomed=doomed: doomed.returncode is not None or not doomed.is_busy())
        survived_linking = not doomed.is_busy()
        kill(doomed)
        joined = [worker for worker in others if "error" not in worker.reply()]
        begin(joined, "barrier")
        job.fails(others, "peer_lost", rank=victim)
        if survived_linking:
            break
    assert survived_linking and step > 2


def three_hosts(network, **options):
    return [network.add_host(**options) for _ in range(3)]


@pytest.mark.parametrize("verdict", ["reject with tcp reset", pytest.param("drop", marks=pytest.mark.ci)])
def test_two_workers_that_cannot_reach_each_other_are_named_to_all(new_job, network, verdict):
    hosts = three_hosts(network)
    hosts[1].filter_input(f"ip saddr {hosts[2].address} ip protocol tcp {verdict}")
    hosts[2].filter_input(f"ip saddr {hosts[1].address} ip protocol tcp {verdict}")
    job = new_job(3, on=hosts[0], heartbeat_timeout=SHORT)
    workers = [job.arrive(rank, on=host, ports="9000") for rank, host in enumerate(hosts)]

    error = job.fails(workers, "peer_lost")
    assert {error["rank"], error["other_rank"]} == {1, 2}
    assert re.search(r"10\.77\.0\.[23]:9000", error["message"])
    assert all(setting in error["message"] for setting in ("host", "ports", "advertise"))


def test_links_are_dialled_again_until_an_outage_ends(new_job, network):
    hosts = three_hosts(network)
    hosts[1].filter_input(f"ip saddr {hosts[2].address} ip protocol tcp reject with tcp reset")
    job = new_job(3, on=hosts[0])
    workers = [job.arrive(rank, on=host) for rank, host in enumerate(hosts)]
    wait_until(lambda: refused_connections(hosts[2]) >= 8, "attempts to link")
    hosts[1].nft("delete table inet faults")
    results(workers)
    job.succeeds(workers)


def test_a_tracker_says_that_its_port_is_taken(processes, new_job):
    port = new_job(1).tracker.port
    second = processes.run(COMMAND, "tracker", "-n", 1, "--host", "127.0.0.1", "--port", port, status=1)
    assert str(port) in second.stderr and "in use" in second.stderr


@pytest.mark.parametrize("ports, holders", [("9000", 1), ("9000-9001", 2)], ids=["port", "range"])
def test_a_worker_says_that_its_ports_are_taken(new_job, isolated, ports, holders):
    job = new_job(holders + 1, on=isolated)
    workers = [job.arrive(task, ports=ports) for task in range(holders)]
    job.await_members(*workers)

    error = job.arrive(holders, ports=ports).error()
    assert error["code"] == "system" and ports in error["message"] and "in use" in error["message"]

    workers.append(job.arrive(holders))
    results(workers)
    job.succeeds(workers)


def allow_more_descriptors(pid, count):
    highest = max(map(int, os.listdir(f"/proc/{pid}/fd")))
    _, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + 1 + count, hard))


def test_a_tracker_without_descriptors_says_so_and_does_not_spin(new_job):
    job = new_job(6)
    allow_more_descriptors(job.tracker.pid, 2)
    workers = [job.arrive(task) for task in range(6)]
    job.tracker.expect("descriptors|open files")

    for _ in range(10):
        await_wakeups(job.tracker, 3)
        wait_until(lambda: "R (running)" not in thread_statuses(job.tracker), "all of the tracker's threads to sleep")
    assert len(job.tracker.stderr.splitlines()) < 20

    allow_more_descriptors(job.tracker.pid, 100)
    results(workers)
    job.succeeds(workers)


def test_a_worker_without_descriptors_says_so_wherever_they_run_out(job_on_each_transport):
    for spare in range(40):
        job = job_on_each_transport(3)
        others = [job.arrive(0), job.arrive(2)]
        starved = job.puppet(1)
        starved.do("compute", seconds=0)
        allow_more_descriptors(starved.pid, spare)
        if "error" not in starved.begin("join", settings={"join_timeout": SHORT}).reply():
            break
        assert "open files" in starved.output
        kill(job.tracker, starved, *others)
    assert spare > 0
    results(others)
    job.succeeds([*others, starved])


def test_hosts_with_only_ipv6_need_no_settings(new_job, network):
    hosts = three_hosts(network, ipv6=True)
    job = new_job(3, on=hosts[0], host=None)
    assert job.tracker.host == hosts[0].address
    job.form(hosts)
    job.succeeds()


def test_a_host_name_that_maps_to_loopback_needs_no_settings(new_job, network, tmp_path):
    hosts = three_hosts(network)
    for host in hosts:
        use_hosts_file(host, tmp_path, f"127.0.0.1 localhost\n127.0.1.1 {host.name}\n")
    job = new_job(3, on=hosts[0], host=None)
    job.form(hosts)
    job.succeeds()


def test_a_second_interface_that_leads_nowhere_needs_no_settings(new_job, network):
    hosts = three_hosts(network)
    for host in hosts:
        host.shell("ip link add docker0 type bridge; ip address add 10.1.0.1/16 dev docker0; ip link set docker0 up")
    job = new_job(3, on=hosts[0], host=None)
    job.form(hosts)
    job.succeeds()


def test_workers_behind_forwarded_ports_work_with_advertise(new_job, network):
    tracker_host, *hosts = three_hosts(network)
    for host in hosts:
        forward = "; ".join(f"ip daddr {host.address} tcp dport 700{n} dnat to {host.address}:900{n}" for n in (0, 1))
        for hook in ("prerouting", "output"):
            host.nft(f"table ip gateway {{ chain {hook} {{ type nat hook {hook} priority -100; {forward}; }}; }}")
        host.filter_input("iifname eth0 ct state new ct status ! dnat ip protocol tcp reject with tcp reset")
    job = new_job(4, on=tracker_host)
    workers = [
        job.arrive(rank, on=host, ports="9000-9001", advertise=f"{host.address}:7000-7001")
        for rank, host in enumerate(hosts * 2)
    ]
    results(workers)
    job.succeeds(workers)
