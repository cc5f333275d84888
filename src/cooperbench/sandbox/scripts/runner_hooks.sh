# Runs a task's runner.sh, whose text is never changed, with some commands standing in for others.
# Usage: runner_hooks.sh MODE TESTS_PATCH [FEATURE_PATCH]
#
#   record  while an environment is built: installs really run, and their exit codes are kept
#   sealed  installs that were recorded are skipped, and what they built is left in place
#   warm    as sealed, and `python -m pytest` goes through warm_call.sh
#   full    nothing is skipped. Installs work from the caches that `record` filled
#
# The stand-ins are shell functions that are not exported, so the tests never meet them.

shopt -s extglob
_cb_mode=$1
shift
_cb_warm=
[[ $_cb_mode == warm ]] && _cb_mode=sealed _cb_warm="$BASH /run/cooperbench/warm/call.sh"
_cb_home=/opt/cooperbench
_cb_reports=/run/cooperbench/reports

# Ask each test runner for its machine-readable report.
if [[ $_cb_mode != record ]]; then
    [[ -d $_cb_reports ]] || mkdir -p $_cb_reports
    # pytest expands the variable when it starts, so each call in a runner gets its own file.
    export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --junitxml=$_cb_reports/\$COOPERBENCH_STEP.xml -o junit_family=xunit1"
    PYTEST_ADDOPTS+=" --confcutdir=/workspace" # which holds pytest_canaries.py, as its conftest.py
    export COOPERBENCH_STEP=0
    set -T
    trap 'COOPERBENCH_STEP=$((COOPERBENCH_STEP + 1))' DEBUG
    type -P go >/dev/null && PATH=/run/cooperbench/go:$PATH
    [[ $(</usr/local/bin/runner.sh) == *"-m unittest"* ]] && PATH=/run/cooperbench/python:$PATH
    export NODE_OPTIONS="${NODE_OPTIONS:-} --require /run/cooperbench/jest_report.cjs"
fi

if [[ $_cb_mode != full ]]; then
    declare -A _cb_recorded=()
    if [[ $_cb_mode == sealed ]]; then
        while read -r _cb_status _cb_call; do
            _cb_recorded[$_cb_call]=$_cb_status
        done <$_cb_home/installs
    fi

    # Whether an install takes a copy of the repository's code, which each patch makes stale.
    _cb_copies() {
        local _cb_before= _cb_word
        [[ " $* " == *" pip"*" install "* || " $* " == *" setup.py install "* ]] || return 1
        for _cb_word; do
            if [[ $_cb_word == @(.|./*|.\[*|*/|*.whl|setup.py|/workspace/repo*) ]]; then
                [[ $_cb_before == @(-e|--editable|-r|--requirement|-c) ]] || return 0
            fi
            _cb_before=$_cb_word
        done
        return 1
    }

    _cb_install() {
        local _cb_status=0 _cb_call="$*"
        if [[ ${_cb_recorded[$_cb_call]:-} ]] && ! _cb_copies "$@"; then
            return "${_cb_recorded[$_cb_call]}"
        fi
        command "$@" || _cb_status=$?
        [[ $_cb_mode == sealed ]] || echo "$_cb_status $_cb_call" >>$_cb_home/installs
        return $_cb_status
    }

    _cb_tool() {
        case "$* " in
        pip?(3)" "?(un)install" "* | python*" -m pip "?(un)install" "* | \
            "uv pip "?(un)install" "* | "uv "@(sync|venv)" "* | "poetry install "* | \
            @(npm|pnpm|yarn)" "@(install|i|ci)" "* | "npx "*" install "* | \
            "go mod download "* | "cargo fetch "* | @(apt-get|apk)" "*)
            _cb_install "$@"
            ;;
        python?(3)" -m pytest "*) command $_cb_warm "$@" ;;
        "timeout "+([0-9.smh])" python"?(3)" -m pytest "*) command "$1" "$2" $_cb_warm "${@:3}" ;;
        # The sandbox is new, so there is nothing to undo, and cleaning would remove what was built.
        "git clean "* | "git reset --hard "?(HEAD" ")) ;;
        # Runners restore such folders from a copy outside the repository after cleaning.
        "cp -"[raR]" /"*)
            [[ $# == 4 && $3 != /workspace/repo* && $3 != /patches* && -d $4 && ! -e $4/${3##*/} &&
                $4 != @(.|./|*/) ]] || command "$@"
            ;;
        *) command "$@" ;;
        esac
    }

    for _cb_name in pip pip3 python python3 uv poetry npm npx pnpm yarn go cargo apt-get apk git cp ${_cb_warm:+timeout}; do
        type -P $_cb_name >/dev/null && eval "$_cb_name() { _cb_tool $_cb_name \"\$@\"; }"
    done
fi

source /usr/local/bin/runner.sh "$@"
