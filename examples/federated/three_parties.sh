#!/usr/bin/env bash
# Plays a server and three parties on this host, with mutual TLS. In real use each runs at its own site.
# Usage: three_parties.sh BUILD-DIR CERTIFICATE-DIR; docs/federated.md has the commands that make the certificates.
set -euo pipefail

if [[ -z ${FEDERATED_SERVER_ADDRESS:-}${RALLYPOINT_FEDERATED_SERVER_ADDRESS:-} ]]; then
  build=${1:?give the build directory} certificates=${2:?give the directory of the certificates}
  # The server runs this script again once it listens, with its address in the environment.
  exec "$build/tools/cli/rallypoint" tracker -n 3 --protocol federated --host 127.0.0.1 \
    --server-cert-path "$certificates/server.crt" --server-key-path "$certificates/server.key" \
    --client-cert-path "$certificates/ca.crt" --rank-names north,east,south -- "$0" "$@"
fi

party() {
  FEDERATED_RANK=$1 FEDERATED_SERVER_CERT_PATH=$certificates/ca.crt \
    FEDERATED_CLIENT_CERT_PATH=$certificates/$2.crt FEDERATED_CLIENT_KEY_PATH=$certificates/$2.key \
    "$build/examples/federated/joint_statistics" /dev/stdin
}

build=$1 certificates=$2
seq 1 10 | party 0 north &
seq 11 40 | party 1 east &
seq 41 100 | party 2 south &
wait
