#!/usr/bin/env bash
# Gradescope runs this once, to build the autograder's image.
set -euo pipefail
cd "${AUTOGRADER:-/autograder}/source"

# The base image has Python 3.10, which is too old. uv finds or fetches a newer one.
python3 -m pip install --quiet --target tools uv
tools/bin/uv venv --quiet --python 3.11 python

# With no GPU, the bootstrap takes the small CPU build of torch.
mkdir -p book
tar -xf rlbook.tar.gz -C book
python/bin/python book/bootstrap.py start --no-launch workbook
