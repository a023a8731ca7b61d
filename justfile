# Every recipe runs in .venv, which scripts/run makes on first use.

set positional-arguments
set shell := ["bash", "-cu"]

# A command to put before whatever starts Ray or another agent, such as one that cuts off the network.
isolate := env("SEGUE_ISOLATE", "")
run := isolate + " scripts/run"

[private]
default:
    @just --list

# Make .venv, or bring it up to date
install:
    @scripts/run true

# Run the demo, which needs no API key
demo: install
    {{ run }} segue demo

# Run the tests. `--slow` adds the slow ones, and SEGUE_SEEDS=200 runs more seeds of the simulation
test *args: install
    {{ run }} pytest -n 2 "$@"

# Run the core's tests, which need no Ray. `just test -m "not ray"` has all such tests
quick *args: install
    {{ run }} pytest -n 2 -m "not ray" -k "not simulation" tests/{config,display,engine,eventstore,model,runtime} "$@"

# Check style, types and import rules
lint:
    scripts/run ruff check
    scripts/run ruff format --check
    scripts/run mypy
    scripts/run lint-imports

# Format, and fix what ruff can
format:
    scripts/run ruff format
    scripts/run ruff check --fix

# Generate docs/cli.md
docs:
    scripts/run python scripts/cli_reference.py

# Update the pinned dependencies (needs uv)
pin:
    uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade --no-header --no-annotate --quiet -o constraints.txt

# Run the demo, the Python example, the server and the console from a wheel and from a git URL
check-install:
    scripts/check-install

# Test the console in a browser (needs Chromium)
console *args: install
    SEGUE_CHROMIUM="${SEGUE_CHROMIUM:-$(command -v chromium)}" {{ run }} pytest -n 2 --slow tests/console "$@"

# Test against real llama.cpp (needs micromamba)
llama dir=".cache/llama": install
    scripts/llama/prepare.sh "$1"
    SEGUE_LLAMA="$(realpath "$1")" {{ run }} pytest tests/providers/test_llama.py tests/cli/test_llama.py

# Test the tools against real MCP servers (needs npm)
mcp dir=".cache/mcp": install
    scripts/mcp/prepare.sh "$1"
    SEGUE_MCP="$(realpath "$1")" {{ run }} pytest tests/tools

# Test pinned copies of Claude Code and Codex against a fake model (needs micromamba)
agents dir=".cache/agents": install
    scripts/agents/prepare.sh "$1"
    SEGUE_AGENTS="$(realpath "$1")" {{ run }} pytest tests/transcripts/test_real_agents.py tests/verbs/moves tests/providers/acp tests/serve

# Test the event store on a real PostgreSQL (needs micromamba). `just postgres DIR tests` runs every test on it
postgres dir=".cache/postgres" *tests: install
    scripts/postgres/prepare.sh "$1"
    SEGUE_POSTGRES="$(realpath "$1")" {{ run }} scripts/postgres/test {{ tests }}

# Install the benchmarks' peers in SEGUE_PEERS, or in .cache/peers (needs python3.12, npm and micromamba)
peers:
    scripts/peers

# Benchmark Segue and its peers (after `just peers`)
bench *args: install
    {{ run }} python -m benchmarks "$@"

# Ask an agent file's model questions from Segue's briefing, the tail and a plain summary, at that model's price
exam *args: install
    scripts/run python -m benchmarks.exam "$@"

# The same with SmolLM2-1.7B-Instruct on this machine (needs cmake, a C++ compiler and curl)
exam-local *args: install
    scripts/llama/prepare-exam.sh .cache/exam
    {{ run }} scripts/llama/serve-exam.sh .cache/exam python -m benchmarks.exam scripts/llama/exam.yaml --prefill --reply-tokens 6 "$@"

# Run a batch on three nodes through kills, freezes and restarts (needs iproute2). With --postgres, on two engines
chaos *args: install
    {{ run }} python -m benchmarks.chaos "$@"

# Take examples/shop.py through a rolling deploy, with kills, and audit every call. With --postgres, behind PgBouncer
deploy-trial *args: install
    {{ run }} python -m benchmarks.deploy "$@"
