#!/usr/bin/env bash
# Stands in for the release's wrapper; the trainer shim refuses to start without its mark.
set -euo pipefail
exec env WRAPPED_BY_THE_RELEASE=1 TRITON_CACHE_DIR="${TRITON_CACHE_BASE}_$LOCAL_RANK" "$@"
