#!/usr/bin/env bash
# prepare.sh DIR
# Installs the versions of Claude Code, Codex, their ACP adapters and acpx that Segue is tested with, in DIR alone.
# The tests that use them run when SEGUE_AGENTS names DIR. Needs micromamba.
set -euo pipefail
(($# == 1)) || { echo "usage: prepare.sh DIR" >&2; exit 2; }
command -v micromamba >/dev/null || { echo "prepare.sh: needs micromamba, to install Node" >&2; exit 2; }

packages=(
  @anthropic-ai/claude-code@2.1.358
  @openai/codex@0.177.3
  @agentclientprotocol/claude-agent-acp@0.101.0
  @agentclientprotocol/codex-acp@2.13.0
  acpx@0.19.1
)

mkdir -p "$1"
cd "$1"
if [[ -f installed && $(<installed) == "${packages[*]}" ]]; then
  echo "Already installed in $PWD"
  exit
fi

# The adapters need Node 22, and npm under an older one silently picks older adapters.
[[ -x node/bin/node ]] || micromamba create --yes --quiet --prefix "$PWD/node" --channel conda-forge 'nodejs>=22,<25'
PATH=$PWD/node/bin:$PATH npm install --prefix "$PWD" --save-exact --no-package-lock --no-audit --no-fund "${packages[@]}"

echo "${packages[*]}" >installed
echo "Installed. Set SEGUE_AGENTS=$PWD"
