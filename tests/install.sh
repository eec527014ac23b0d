#!/bin/sh
# Installs the last commit outside the checkout, from a wheel and from a git URL, and forecasts.
set -eu
python=${1:-python3}
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir wheels "git+file://$checkout"
for source in wheels/*.whl "git+file://$checkout"; do
    env/bin/pip install --quiet "$source"
    env/bin/epiloom init seir
    env/bin/epiloom forecast model.toml data.csv
    test -s out/forecast.csv
    env/bin/pip uninstall --quiet --yes epiloom
    rm -r model.toml data.csv out
done
