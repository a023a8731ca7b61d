#!/usr/bin/env bash
# prepare.sh DIR
# Installs conda-forge's PostgreSQL in DIR alone. The tests use it when SEGUE_POSTGRES names DIR.
set -euo pipefail
(($# == 1)) || { echo "usage: prepare.sh DIR" >&2; exit 2; }
mkdir -p "$1"
cd "$1"
[[ -x env/bin/postgres ]] && exit
command -v micromamba >/dev/null || { echo "prepare.sh: needs micromamba" >&2; exit 2; }
micromamba create --yes --quiet --prefix "$PWD/env" --override-channels --channel conda-forge 'postgresql=18'
