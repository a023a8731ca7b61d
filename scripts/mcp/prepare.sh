#!/bin/sh
# Installs the real MCP servers that tests/tools/test_real_servers.py runs against. Needs Node 20 and npm.
set -eu
[ $# -eq 1 ] || { echo "usage: prepare.sh DIR" >&2; exit 2; }

mkdir -p "$1"
npm install --prefix "$1" --save-exact --ignore-scripts --no-audit --no-fund --no-update-notifier \
  @modelcontextprotocol/server-filesystem@2026.8.31 \
  @modelcontextprotocol/server-everything@2026.8.31
echo "Now run: SEGUE_MCP=$(cd "$1" && pwd) pytest tests/tools"
