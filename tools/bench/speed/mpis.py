"""The MPI libraries, each with the settings that make it fastest on a transport.

While there is a CPU for each rank, they are pinned and spin. With more ranks they yield, since a rank that spins keeps
the awaited one off its CPU for a whole time slice.
"""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .contenders import CPUS, PEERS, PEERS_PYTHON, PROGRAMS, Contender, Launch

MPIRUN = str(PEERS / "bin/mpirun") if PEERS_PYTHON.exists() else "mpirun"
MPICH, INTEL = Path(f"{PEERS}-mpich"), Path(f"{PEERS}-intel")
ON_LOOPBACK = ("-hosts", "127.0.0.1", "-localhost", "127.0.0.1")
LIBFABRIC_TCP = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


@dataclass(frozen=True)
class OpenMpi(Contender):
    name: str
    shared_memory: bool

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        # Open MPI 5 renamed vader to sm, and answers to both.
        settings = {"pml": "ob1", "btl": "self,vader" if self.shared_memory else "self,tcp", "btl_tcp_if_include": "lo"}
        if count > CPUS:
            settings["mpi_yield_when_idle"] = "1"
        command = [MPIRUN, "--allow-run-as-root", "--oversubscribe", "-n", str(count)]
        command += ["--bind-to", "none" if count > CPUS else "core:overload-allowed", str(PROGRAMS / "with_open_mpi")]
        return [Launch([*command, *task], {f"OMPI_MCA_{name}": value for name, value in settings.items()})]


@dataclass(frozen=True)
class Mpich(Contender):
    name: str
    shared_memory: bool
    network_module: str = "ofi"

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        settings = {"CH4_NETMOD": self.network_module, "NOLOCAL": "0" if self.shared_memory else "1"}
        if count > CPUS:
            # Its own collectives for shared memory never yield, unlike those that it builds from messages.
            settings |= {"POLLS_BEFORE_YIELD": "1", "DEVICE_COLLECTIVES": "none"}
            # Hydra gives each rank a session, and Linux may then keep a yield from reaching the others.
            launcher = [str(MPICH / "bin/mpiexec.gforker")]
        else:
            launcher = [str(MPICH / "bin/mpiexec.hydra"), "-launcher", "fork", *ON_LOOPBACK, "-bind-to", "core"]
        env = {f"MPIR_CVAR_{name}": value for name, value in settings.items()}
        env |= {**LIBFABRIC_TCP, "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
        return [Launch([*launcher, "-n", str(count), str(PROGRAMS / "with_mpich"), *task], env)]


@dataclass(frozen=True)
class IntelMpi(Contender):
    name: str
    shared_memory: bool

    def workers(self, count: int, task: Sequence[str], cleanup: ExitStack) -> list[Launch]:
        settings = {"ROOT": str(INTEL), "FABRICS": "shm"}
        if not self.shared_memory:
            # Without the second, collectives still use shared memory. The third chooses the pairwise all-to-all, since
            # the default sends even a rank's own block through a socket.
            settings |= {"FABRICS": "ofi", "COLL_INTRANODE": "pt2pt", "ADJUST_ALLTOALL": "3"}
        if count > CPUS:
            settings |= {"THREAD_YIELD": "2", "SPIN_COUNT": "1", "PIN": "0"}
        env = {f"I_MPI_{name}": value for name, value in settings.items()}
        env |= {**LIBFABRIC_TCP, "LD_LIBRARY_PATH": str(INTEL / "lib"), "FI_PROVIDER_PATH": str(INTEL / "lib")}
        launcher = [str(INTEL / "bin/mpiexec.hydra"), "-bootstrap", "fork", *ON_LOOPBACK]
        return [Launch([*launcher, "-n", str(count), str(PROGRAMS / "with_intel_mpi"), *task], env)]


OPEN_MPI_SHARED = OpenMpi("Open MPI, shared memory", shared_memory=True)
MPIS: dict[str, list[Contender]] = {"tcp": [OpenMpi("Open MPI, TCP", shared_memory=False)], "shm": [OPEN_MPI_SHARED]}
if MPICH.exists():
    MPIS["tcp"] += [Mpich("MPICH, TCP", shared_memory=False, network_module=module) for module in ("ofi", "ucx")]
    MPIS["shm"].append(Mpich("MPICH, shared memory", shared_memory=True))
if INTEL.exists():
    MPIS["tcp"].append(IntelMpi("Intel MPI, TCP", shared_memory=False))
    MPIS["shm"].append(IntelMpi("Intel MPI, shared memory", shared_memory=True))


def describe_mpis() -> list[str]:
    open_mpi = subprocess.check_output([MPIRUN, "--version"], text=True).splitlines()[0].split()[-1]
    return [
        f"Open MPI {open_mpi}",
        *(f"MPICH {record.name.split('-')[1]}" for record in MPICH.glob("conda-meta/mpich-*.json")),
        *(f"Intel MPI {record.stem.split('-')[1]}" for record in INTEL.glob("**/impi_rt-*.dist-info")),
    ]
