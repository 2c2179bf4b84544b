#!/usr/bin/env bash
# Usage: check_install.sh PYTHON [SPEECH_FOLDER]
# Installs the committed project outside the checkout, with no extras, and runs it: first from a wheel, then
# from a git URL. Set PIP_CONSTRAINT to try other versions of its dependencies.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
speech=${2:+$(realpath "$2")}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$1" -m venv "$work/venv"
cd "$work"
PATH="$work/venv/bin:$PATH"

git clone --quiet "$checkout" clone
pip wheel --quiet --no-deps --wheel-dir wheels ./clone

for package in wheels/*.whl "git+file://$checkout"; do
    pip install --quiet "$package"
    python -c 'import importlib.resources as r; assert r.files("shardio").joinpath("py.typed").is_file()'
    shardio demo demo
    shardio export "${speech:-demo/corpus/audio}" shards --features fbank
    shardio verify shards --decode
    shardio info shards
    pip uninstall --quiet --yes shardio
    rm -rf demo shards
done
