#!/bin/sh
# Runs one node until its Ray ends: `node.sh head`, or `node.sh worker HOST:PORT`.
set -eu

address=${NODE_ADDRESS:-$(hostname -i | cut -d ' ' -f 1)}
role=${1:-}
head=${2:-}
set -- --block --node-ip-address="$address" --num-gpus=0 --resources='{"TPU": 0}' \
    --object-store-memory=268435456

case $role in
worker)
    exec ray start --address="$head" "$@"
    ;;
head)
    ray start --head --port=6379 --include-dashboard=false "$@" &
    ray=$!
    # Starting the engine resumes whatever a restart cut off, with the keys in this environment.
    until segue up --ray-address="$address:6379"; do
        kill -0 "$ray"
        sleep 2
    done
    # Its port is published on the host's loopback alone. Anywhere else, give it --cert.
    [ -z "${SEGUE_SERVES:-}" ] || segue serve "$SEGUE_SERVES" --host 0.0.0.0 --insecure &
    wait "$ray"
    ;;
*)
    echo "usage: $0 head | worker HOST:PORT" >&2
    exit 2
    ;;
esac
