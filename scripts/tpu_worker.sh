#!/usr/bin/env bash
# What tpu.py runs in each worker's home folder:
#     deadline GCLOUD_WORDS... | setup PYTHON EXTRAS PACKAGES... | start KEY WORDS...
#     status KEY | output KEY | stop KEY
set -euo pipefail

venv=$PWD/jaxsched-venv uv=jaxsched-uv/bin/uv job=$PWD/jaxsched-jobs/${2:-}

is_held() { [ -e "$1" ] && ! flock --nonblock 8 8<"$1"; }

case $1 in
deadline) # The startup script must be waiting, and be allowed to delete a TPU.
    for _ in {1..120}; do
        watchdog=${TMPDIR:-/tmp}/jaxsched-deadline
        [ -s "$watchdog" ] && is_held "$watchdog" && armed=1 && break
        sleep 1
    done
    [ -n "${armed:-}" ] || { echo "the VM's startup script has not run" >&2 && exit 1; }
    # Only an account that may delete is told that this name does not exist.
    answer=$(PATH=$PATH:/snap/bin gcloud "${@:2}" 2>&1) || true
    if [[ $answer != *NOT_FOUND* ]]; then
        echo "the VM's service account needs tpu.nodes.delete, as in roles/tpu.admin: $answer" >&2
        exit 1
    fi
    ;;
setup) # The TPU images' own Python may be too old, so uv fetches one.
    [ -x "$uv" ] || python3 -m pip install --quiet --target jaxsched-uv uv
    [ -d "$venv" ] || "$uv" venv --quiet --python "$2" "$venv"
    "$uv" pip install --quiet --python "$venv" --constraint jaxsched/constraints.txt \
        --editable "./jaxsched[$3]" "${@:4}"
    ;;
start)
    mkdir -p "$job"
    exec 9>"$job/lock"
    flock --nonblock 9 || exit 0
    rm -f "$job/status" "$job/pid"
    setsid nohup bash "$0" work "${@:2}" </dev/null >"$job/log" 2>&1 &
    ;;
work) # It inherits the lock.
    source jaxsched/variables.sh
    cd jaxsched-work
    PYTHONUNBUFFERED=1 "$venv/bin/python" "${@:3}" > >(tee "$job/output") &
    echo $! >"$job/pid"
    status=0
    wait $! || status=$?
    echo "$status" >"$job/status"
    ;;
status)
    lines=20 status=
    for lock in "$PWD"/jaxsched-jobs/*/lock; do
        [ "$lock" != "$job/lock" ] && is_held "$lock" && status=busy
    done
    is_held "$job/lock" && lines=1 status=running
    echo "status ${status:-$(cat "$job/status" 2>/dev/null || echo absent)}"
    tail -n "$lines" "$job/log" 2>/dev/null | awk '{print "log " $0}' || true
    ;;
output)
    cat "$job/output"
    ;;
stop) # A host that waits for a dead one never gets to act on SIGTERM.
    if is_held "$job/lock"; then
        kill "$(cat "$job/pid")"
        flock --timeout 60 "$job/lock" true || kill -KILL "$(cat "$job/pid")"
    fi
    ;;
esac
