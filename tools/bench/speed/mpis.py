"""The MPI libraries, each with the settings that make it fastest on a transport.

While there is a CPU for each rank, they are pinned and spin. With more ranks they yield, since a rank that spins keeps
the awaited one off its CPU for a whole time slice. Across hosts they always yield, as the network needs the CPUs too.
"""

import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .contenders import CPUS, HERE, PEERS, PEERS_PYTHON, PROGRAMS, Contender, Launch
from .hosts import Host

MPIRUN = str(PEERS / "bin/mpirun") if PEERS_PYTHON.exists() else "mpirun"
MPICH, INTEL = Path(f"{PEERS}-mpich"), Path(f"{PEERS}-intel")
ON_LOOPBACK = ("-hosts", "127.0.0.1", "-localhost", "127.0.0.1")


def libfabric_tcp(device: str) -> dict[str, str]:
    return {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": device}


def one_rank_on_each(hosts: Sequence[Host], program: Sequence[str]) -> list[str]:
    """The arguments of an mpiexec whose ranks reach it through an inherited socket, from any namespace."""
    return [word for host in hosts for word in (":", "-n", "1", *host.enter, *program)][1:]


@dataclass(frozen=True)
class OpenMpi(Contender):
    name: str
    shared_memory: bool
    more_settings: tuple[tuple[str, str], ...] = ()

    def launch(self, flags: Sequence[str], task: Sequence[str], device: str, yields: bool) -> Launch:
        # Open MPI 5 renamed vader to sm, and answers to both.
        layers = ["self", *["vader"] * self.shared_memory, *["tcp"] * (device != "lo" or not self.shared_memory)]
        settings = {"pml": "ob1", "btl": ",".join(layers), "btl_tcp_if_include": device, **dict(self.more_settings)}
        if yields:
            settings["mpi_yield_when_idle"] = "1"
        command = [MPIRUN, "--allow-run-as-root", "--oversubscribe", *flags]
        command += ["--bind-to", "none" if yields else "core:overload-allowed", str(PROGRAMS / "with_open_mpi")]
        return Launch([*command, *task], {f"OMPI_MCA_{name}": value for name, value in settings.items()})

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return [self.launch(["-n", str(count)], task, "lo", yields=count > CPUS)]

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        """With a daemon on each host, so that it knows which ranks share one."""
        slots = ",".join(f"{host.address}:{count}" for host, count in Counter(hosts).items())
        # A daemon in a session of its own could keep a yield from reaching the other hosts' ranks.
        flags = ["-n", str(len(hosts)), "--host", slots, "--leave-session-attached"]
        launch = self.launch(flags, task, "eth0", yields=True)
        env = {"BENCH_HOSTS": " ".join(f"{host.address}={host.holder}" for host in hosts)}
        for prefix in ("PRTE_MCA_plm_ssh", "OMPI_MCA_plm_rsh"):  # Of versions 5 and 4.
            env |= {f"{prefix}_agent": str(HERE / "enter_host"), f"{prefix}_no_tree_spawn": "1"}
        return [Launch(launch.command, {**launch.env, **env})]


@dataclass(frozen=True)
class Mpich(Contender):
    name: str
    shared_memory: bool
    network_module: str = "ofi"

    def launch(self, ranks: Sequence[str], device: str, yields: bool) -> Launch:
        settings = {"CH4_NETMOD": self.network_module, "NOLOCAL": "0" if self.shared_memory else "1"}
        if yields:
            # Its own collectives for shared memory never yield, unlike those that it builds from messages.
            settings |= {"POLLS_BEFORE_YIELD": "1", "DEVICE_COLLECTIVES": "none"}
            # Hydra gives each rank a session, and Linux may then keep a yield from reaching the others.
            launcher = [str(MPICH / "bin/mpiexec.gforker")]
        else:
            launcher = [str(MPICH / "bin/mpiexec.hydra"), "-launcher", "fork", *ON_LOOPBACK, "-bind-to", "core"]
        env = {f"MPIR_CVAR_{name}": value for name, value in settings.items()}
        env |= {**libfabric_tcp(device), "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": device}
        return Launch([*launcher, *ranks], env)

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return [self.launch(["-n", str(count), str(PROGRAMS / "with_mpich"), *task], "lo", yields=count > CPUS)]

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return [self.launch(one_rank_on_each(hosts, [str(PROGRAMS / "with_mpich"), *task]), "eth0", yields=True)]


@dataclass(frozen=True)
class IntelMpi(Contender):
    name: str
    shared_memory: bool

    def launch(self, ranks: Sequence[str], device: str, yields: bool) -> Launch:
        settings = {"ROOT": str(INTEL), "FABRICS": "shm"}
        if not self.shared_memory:
            # Without the second, collectives still use shared memory. The third chooses the pairwise all-to-all, since
            # the default sends even a rank's own block through a socket.
            settings |= {"FABRICS": "ofi", "COLL_INTRANODE": "pt2pt", "ADJUST_ALLTOALL": "3"}
        if yields:
            settings |= {"THREAD_YIELD": "2", "SPIN_COUNT": "1", "PIN": "0"}
        env = {f"I_MPI_{name}": value for name, value in settings.items()}
        env |= {**libfabric_tcp(device), "LD_LIBRARY_PATH": str(INTEL / "lib"), "FI_PROVIDER_PATH": str(INTEL / "lib")}
        return Launch([str(INTEL / "bin/mpiexec.hydra"), "-bootstrap", "fork", *ON_LOOPBACK, *ranks], env)

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return [self.launch(["-n", str(count), str(PROGRAMS / "with_intel_mpi"), *task], "lo", yields=count > CPUS)]

    def workers_on(self, hosts: Sequence[Host], task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        return [self.launch(one_rank_on_each(hosts, [str(PROGRAMS / "with_intel_mpi"), *task]), "eth0", yields=True)]


OPEN_MPI_SHARED = OpenMpi("Open MPI, shared memory", shared_memory=True)
MPIS: dict[str, list[Contender]] = {"tcp": [OpenMpi("Open MPI, TCP", shared_memory=False)], "shm": [OPEN_MPI_SHARED]}
# By default it uses one connection for two ranks, and with several ranks a host, han sends 2.5 times the least bytes.
STRIPED = (("btl_tcp_links", "4"), ("coll", "^han"))
RING = (("coll_tuned_use_dynamic_rules", "1"), ("coll_tuned_allreduce_algorithm", "4"))
OPEN_MPIS_ACROSS_HOSTS = [OpenMpi("Open MPI", shared_memory=True, more_settings=STRIPED + each) for each in ((), RING)]
# The others are not told which ranks share a host, so they race only where each rank has its own.
MPIS_ACROSS_HOSTS: list[Contender] = [*OPEN_MPIS_ACROSS_HOSTS]
if MPICH.exists():
    MPIS_ACROSS_HOSTS += [Mpich("MPICH", shared_memory=False, network_module=module) for module in ("ofi", "ucx")]
    MPIS["tcp"] += [Mpich("MPICH, TCP", shared_memory=False, network_module=module) for module in ("ofi", "ucx")]
    MPIS["shm"].append(Mpich("MPICH, shared memory", shared_memory=True))
if INTEL.exists():
    MPIS_ACROSS_HOSTS.append(IntelMpi("Intel MPI", shared_memory=False))
    MPIS["tcp"].append(IntelMpi("Intel MPI, TCP", shared_memory=False))
    MPIS["shm"].append(IntelMpi("Intel MPI, shared memory", shared_memory=True))


def describe_mpis() -> list[str]:
    open_mpi = subprocess.check_output([MPIRUN, "--version"], text=True).splitlines()[0].split()[-1]
    return [
        f"Open MPI {open_mpi}",
        *(f"MPICH {record.name.split('-')[1]}" for record in MPICH.glob("conda-meta/mpich-*.json")),
        *(f"Intel MPI {record.stem.split('-')[1]}" for record in INTEL.glob("**/impi_rt-*.dist-info")),
    ]
