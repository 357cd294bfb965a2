# Sourced from the project's root: makes the virtual environment if need be, and puts it first on PATH.
# Each interpreter named by PYTHON gets an environment of its own.
python=${PYTHON:-python3}
venv=$PWD/.venv${PYTHON:+-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')}

if ! cmp -s setup.cfg "$venv/setup.cfg.installed"; then
    echo "Setting up $venv" >&2
    if [ ! -x "$venv/bin/pip" ]; then
        "$python" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to Python 3.11 or later.")'
        "$python" -m venv "$venv"
    fi
    "$venv/bin/pip" install --quiet --editable '.[dev]'
    cp setup.cfg "$venv/setup.cfg.installed"
fi
PATH=$venv/bin:$PATH
