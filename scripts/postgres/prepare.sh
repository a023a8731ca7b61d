#!/usr/bin/env bash
# prepare.sh DIR
# Puts conda-forge's PostgreSQL and Debian's PgBouncer in DIR alone. The tests use them when SEGUE_POSTGRES names DIR.
set -euo pipefail
(($# == 1)) || { echo "usage: prepare.sh DIR" >&2; exit 2; }
mkdir -p "$1"
cd "$1"
if [[ ! -x env/bin/postgres ]]; then
    command -v micromamba >/dev/null || { echo "prepare.sh: needs micromamba" >&2; exit 2; }
    micromamba create --yes --quiet --prefix "$PWD/env" --override-channels --channel conda-forge 'postgresql=18'
fi

[[ -x pgbouncer/usr/sbin/pgbouncer ]] && exit
command -v apt-get >/dev/null || { echo "prepare.sh: no apt-get, so the tests of PgBouncer will be skipped" >&2; exit; }
# The packages are only unpacked, because installing them would start a service. The lists are private too.
work=$(mktemp -d "$PWD/apt.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
apt=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
apt-get "${apt[@]}" update
# The libraries' names differ between releases.
mapfile -t libraries < <(apt-cache "${apt[@]:1}" depends pgbouncer | grep -oE 'lib(event|c-?ares)[^ >]*' | sort -u)
(cd "$work" && apt-get "${apt[@]}" download pgbouncer "${libraries[@]}")
for package in "$work"/*.deb; do dpkg -x "$package" "$work/root"; done
mv "$work/root" pgbouncer
