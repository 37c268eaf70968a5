#!/bin/sh
# The image's `gridmedian`. numba ignores a cache that it cannot write to, so it gets a folder of links to
# the kernels that were compiled at build time.
if ! [ -d "$NUMBA_CACHE_DIR" ] && ! cp -rs --no-preserve=mode /opt/gridmedian/kernels "$NUMBA_CACHE_DIR"; then
    echo "gridmedian: a read-only container needs a writable /tmp: add --tmpfs /tmp, or an emptyDir" >&2
    exit 2
fi
read -r NUMBA_CPU_NAME </opt/gridmedian/cpu
export NUMBA_CPU_NAME NUMBA_CPU_FEATURES=""
exec /opt/gridmedian/bin/gridmedian "$@"
