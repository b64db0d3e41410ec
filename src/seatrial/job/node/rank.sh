#!/usr/bin/env bash
# Gives this rank a Triton cache of its own, then becomes the command that it was given.
set -euo pipefail
export TRITON_CACHE_DIR="$TRITON_CACHE_BASE/rank$LOCAL_RANK"
export TORCHINDUCTOR_CACHE_DIR="$TRITON_CACHE_DIR/inductor"
mkdir -p "$TRITON_CACHE_DIR"
exec "$@"
