# Sourced by the other scripts. `setup [EXTRAS]` makes .venv, installs into it, and activates it.
# PYTHON picks the interpreter and JAXSCHED_VENV the folder.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

find_python() {
    local name
    for name in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
        [ -z "${PYTHON:-}" ] || break
    done
    echo "error: jaxsched needs Python 3.11 or newer; set PYTHON to one" >&2
    return 1
}

setup() {
    local extras=${1:-} venv=${JAXSCHED_VENV:-.venv} python
    # Compiling only the modules that get imported halves the install, if the results are kept.
    unset PYTHONDONTWRITEBYTECODE
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    local stamp="$venv/installed-${extras:-base}" wanted
    wanted=$(pwd; cat pyproject.toml)
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "installing into $venv" >&2
        local packages=(--editable ".${extras:+[$extras]}")
        # Loading a pipeline's plan is a private call in PyTorch, so the tests name its version.
        [ "$extras" != dev ] || packages+=(torch==2.13.0)
        "$venv/bin/python" -m pip install --quiet --no-compile "${packages[@]}" >&2
        echo "$wanted" >"$stamp"
    fi
    PATH="$(cd "$venv/bin" && pwd):$PATH"
}
