#!/bin/sh
# Make the key of a cluster that you start by hand. Whoever holds it can run code on that cluster.
set -eu

if [ $# -ne 1 ]; then
    echo "usage: $0 NEW_FOLDER" >&2
    exit 2
fi

umask 077
mkdir -- "$1"
cd -- "$1"

# The certificate signs itself, so the cluster trusts this key and no other.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
    -subj /CN=dfs-cluster -keyout key.pem -out certificate.pem

# YAML doubles a quote inside quotes.
here=$(pwd | sed "s/'/''/g")
cat >dask.yaml <<END
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: '$here/certificate.pem'
      scheduler: &identity
        cert: '$here/certificate.pem'
        key: '$here/key.pem'
      worker: *identity
      client: *identity
END

echo "Put the folder at the same path on every machine, and set DASK_CONFIG to $PWD/dask.yaml"
