#!/usr/bin/env bash
# Runs the benchmarks named, or all of them, and writes docs/results.md. Use an idle machine.
set -euo pipefail
cd "$(dirname "$0")/.."
make --no-print-directory --silent setup-bench
.venv/bin/python -m benchmarks.results_page "$@"
