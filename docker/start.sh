#!/usr/bin/env bash
# What each service of compose.yaml runs. Nothing here needs a container, so CI runs it natively.
set -euo pipefail

role=$1
shift
case $role in
mlflow)
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_DISABLE_TELEMETRY=true
    exec mlflow server --artifacts-destination "$PWD/artifacts" --workers 2 "$@"
    ;;
worker)
    # In the background, so that a signal reaches the search without waiting for it to end.
    puelvis tune "$@" &
    trap 'kill $! && wait $!' TERM INT
    wait $!
    exec puelvis benchmark "$@"
    ;;
serve)
    exec puelvis serve "$@"
    ;;
*)
    exec "$role" "$@"
    ;;
esac
