"""Every way in which certificates go wrong names the file and the cause."""

import subprocess

import pytest


@pytest.fixture(scope="session")
def spoiled(certificates, tmp_path_factory):
    """A directory of files that each have one thing wrong."""
    directory = tmp_path_factory.mktemp("spoiled")
    (directory / "directory").mkdir()
    (directory / "empty").touch()
    for name in "north", "server":
        for command in (
            f"x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -days -1 -out {directory}/expired-{name}.crt",
            f"pkey -in {name}.key -aes128 -passout pass:secret -out {directory}/locked-{name}.key",
        ):
            subprocess.run(["openssl", *command.split()], cwd=certificates, check=True, capture_output=True)
    (directory / "other.key").write_bytes((certificates / "east.key").read_bytes())
    return directory


def flaws(name):
    return [
        ("cert", "absent", "cannot be read: No such file"),
        ("cert", "directory", "cannot be read: Is a directory"),
        ("cert", "empty", "holds no PEM certificate"),
        ("cert", f"expired-{name}.crt", "expired on "),
        ("key", "empty", "holds no PEM private key"),
        ("key", f"locked-{name}.key", "is protected by a passphrase"),
        ("key", "other.key", "does not match "),
        ("trusted", "absent", "cannot be read"),
        ("trusted", f"expired-{name}.crt", "expired on "),
    ]


def test_a_party_with_a_bad_file_stops_before_it_connects(federation, spoiled):
    job = federation()
    settings = {"cert": "client_cert", "key": "client_key", "trusted": "server_cert"}
    for role, file, cause in flaws("north"):
        setting = f"federated_{settings[role]}_path"
        party = job.party(0, **{setting: spoiled / file})
        assert party.wait() == 1
        assert f'invalid_argument by -1: {setting} "{spoiled / file}" {cause}' in party.stdout


def test_a_server_with_a_bad_file_does_not_start(federation, spoiled):
    settings = {"cert": "server_cert_path", "key": "server_key_path", "trusted": "client_cert_path"}
    for role, file, cause in flaws("server"):
        server = federation(**{settings[role]: spoiled / file}).server
        assert server.wait() != 0
        assert f'{settings[role]} "{spoiled / file}" {cause}' in server.stderr
        assert not server.stdout


def test_a_path_left_out_does_not_mean_plaintext(federation):
    server = federation(server_key_path=None).server
    assert server.wait() != 0
    assert "server_key_path" in server.stderr
    federation().party(0, federated_client_key_path=None).expect("^invalid_argument.*federated_client_key_path")


def test_parties_that_tls_turns_away_hear_why_and_the_job_goes_on(federation, certificates, foreign_certificates):
    job = federation(rank_names="north,east,south")

    def speaking_as(name):
        return {"federated_client_cert_path": f"{name}.crt", "federated_client_key_path": f"{name}.key"}

    no_paths = dict.fromkeys([*speaking_as(""), "federated_server_cert_path"])
    attempts = [
        (speaking_as(certificates / "east"), 'for "east", may not speak as rank 0'),
        (speaking_as(foreign_certificates / "north"), f'federated_client_cert_path "{foreign_certificates}/north.crt"'),
        (
            {"federated_server_cert_path": foreign_certificates / "ca.crt"},
            f'{foreign_certificates}/ca.crt" does not vouch',
        ),
        (no_paths | {"rallypoint_federated_plaintext": 1}, "if it uses TLS"),
    ]
    for party, words in [(job.party(0, **settings), words) for settings, words in attempts]:
        assert words in party.expect("^refused.*")[0]
    job.finish(job.all_parties())


def test_a_party_does_not_accept_a_certificate_for_another_address(federation):
    federation(host="127.0.0.2").party(0).expect('^refused.*not issued for "127.0.0.2"')


def test_a_party_with_certificates_does_not_talk_to_a_plaintext_server(federation):
    plain = federation(tls=False)
    federation().party(0, federated_server_address=plain.address).expect("^refused.*TLS")


def test_files_saved_with_crlf_or_a_byte_order_mark_work(federation, certificates, tmp_path):
    settings = {
        "federated_server_cert_path": "ca.crt",
        "federated_client_cert_path": "north.crt",
        "federated_client_key_path": "north.key",
    }
    for file in settings.values():
        (tmp_path / file).write_bytes(b"\xef\xbb\xbf" + (certificates / file).read_bytes().replace(b"\n", b"\r\n"))
    job = federation()
    job.finish(job.all_parties(**{setting: tmp_path / file for setting, file in settings.items()}))
