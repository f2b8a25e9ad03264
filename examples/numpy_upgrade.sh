#!/bin/sh
# Which operators did an upgrade of NumPy change? Neither environment needs infermeter.
set -e
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
for version in 1.26.4 2.2.6; do
    python3 -m venv "$folder/$version"
    "$folder/$version/bin/pip" install -q "numpy==$version"
done
infermeter ops sort,partition,add --suite "$(dirname "$0")/my_ops.py" --allow-different-outputs \
    --python "$folder/1.26.4" --vs "python=$folder/2.2.6" "$@"
