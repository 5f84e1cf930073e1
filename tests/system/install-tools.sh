#!/usr/bin/env bash
# Installs the programs that the system tests run against: conda-forge's into .tools, and Debian's where missing.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -e .tools/.ready ]; then
  command -v micromamba >/dev/null || { echo "Install micromamba first: https://mamba.readthedocs.io" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$PWD/.tools" --override-channels --channel conda-forge \
    buf etcd grpcurl kubernetes-helm kubernetes-server minio-server
  touch .tools/.ready
fi

missing=()
command -v chromium >/dev/null || missing+=(chromium)
command -v curl >/dev/null || missing+=(curl)
command -v openssl >/dev/null || missing+=(openssl)
command -v java >/dev/null || missing+=(default-jre-headless)
if [ ${#missing[@]} -gt 0 ]; then
  [ "$(id -u)" = 0 ] && sudo=() || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
    fonts-dejavu-core "${missing[@]}"
fi
