"""Certificates made by the commands in the manual, and federated servers that use them."""

import json
import re
import subprocess

import pytest

from support import BUILD_DIR, COMMAND, SOURCE_DIR, built, unavailable

NAMES = ["north", "east", "south"]


@pytest.fixture(autouse=True)
def _needs_plugin():
    if not list(BUILD_DIR.glob("librallypoint_federated-*.so")):
        unavailable("the federated plug-in is not built")


def follow_the_manual(directory):
    manual = (SOURCE_DIR / "docs/federated.md").read_text()
    commands = re.search(r"```sh\n(server=.*?)```", manual, re.DOTALL)[1]
    subprocess.run(["sh", "-ec", commands], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return follow_the_manual(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def foreign_certificates(tmp_path_factory):
    """The same names, from another authority."""
    return follow_the_manual(tmp_path_factory.mktemp("foreign"))


class Federation:
    """A server of three parties. Keywords are settings, in which None removes one."""

    def __init__(self, processes, certificates, *, tls=True, on=None, env=None, **settings):
        self._processes, self._certificates, self._tls, self._on = processes, certificates, tls, on
        security = {"plaintext": True}
        if tls:
            files = {"server_cert_path": "server.crt", "server_key_path": "server.key", "client_cert_path": "ca.crt"}
            security = {name: certificates / file for name, file in files.items()}
        flags = [
            "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
            for name, value in ({"host": "127.0.0.1"} | security | settings).items()
            if value is not None
        ]
        command = [COMMAND, "tracker", "-n", 3, "--protocol=federated", "--json", *flags]
        self.server = processes.start(*command, env=env, on=on)

    @property
    def address(self):
        return json.loads(self.server.expect(r"^\{.*")[0])["FEDERATED_SERVER_ADDRESS"]

    def environment(self, rank, **settings):
        """In XGBoost's variables, where it has them."""
        values = {"federated_server_address": self.address, "federated_world_size": 3, "federated_rank": rank}
        if self._tls:
            values["federated_server_cert_path"] = self._certificates / "ca.crt"
            values["federated_client_cert_path"] = self._certificates / f"{NAMES[rank % 3]}.crt"
            values["federated_client_key_path"] = self._certificates / f"{NAMES[rank % 3]}.key"
        else:
            values["rallypoint_federated_plaintext"] = "true"
        return {name.upper(): value for name, value in (values | settings).items()} | {
            "RALLYPOINT_BACKEND": "federated"
        }

    def party(self, rank, env=None, **settings):
        env = self.environment(rank, **settings) | (env or {})
        return self._processes.start(built("tests/federated/party"), env=env, on=self._on)

    def all_parties(self, **settings):
        parties = [self.party(rank, **settings) for rank in range(3)]
        for party in parties:
            party.expect("^joined")
        return parties

    def finish(self, parties, count=5):
        """Checks that the parties can sum and leave, and that the job succeeds."""
        for party in parties:
            party.send(f"sum {count}")
            party.close_input()
        for party in parties:
            assert party.wait() == 0
            assert "sums from 6 to 6" in party.stdout
        assert self.server.wait() == 0


@pytest.fixture
def federation(processes, certificates):
    return lambda **options: Federation(processes, certificates, **options)
