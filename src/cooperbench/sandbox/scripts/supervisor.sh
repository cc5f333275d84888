# Process 1 of every sandbox. Nothing inside can signal it, and the sandbox ends with its input.
#
# The host calls these functions over standard input, one at a time, and reads each answer from
# standard output. Standard error carries one-line notices, which need no request:
# "exit JOB CODE", "closed JOB" and "knock CALL". Names start with _cb to stay out of the way.
# Helper programs get LC_ALL=C, with which they start sooner.

set -m # each job gets its own process group, and no signal is ignored on its behalf
ulimit -c 0
exec 9>&2 # for the door: descriptor 2 is /dev/null while some of the functions below run
_cb=/run/cooperbench
_cb_jobs=()
# A job marks its processes with a limit on resident size of its own. Linux does not enforce that
# limit, and it is inherited across a new session, an empty environment and the death of a parent.
_cb_mark=$(ulimit -Hm)
[[ $_cb_mark == unlimited ]] && _cb_mark=$((1 << 40))

# JOB, output cap in KiB, file size cap in KiB, end marker, command, NAME=VALUE...
_cb_start() {
    local _cb_job=$_cb/$1
    [[ -d $_cb ]] || mkdir -p $_cb
    printf %s "$5" >"$_cb_job.sh" || return
    (
        set -m
        # Past the cap, output is thrown away for a while, and then the pipe breaks: `yes` ends.
        exec 3> >(
            ulimit -f "$2"
            LC_ALL=C cat >"$_cb_job.out" || head -c 1073741824 >/dev/null
            echo "closed $1" >&2
        )
        (
            cd /workspace/repo 2>/dev/null
            ulimit -f "$3" 2>/dev/null
            ulimit -m $((_cb_mark - $1)) 2>/dev/null
            export COOPERBENCH_JOB=$_cb_job "${@:6}"
            exec "$BASH" -c 'eval "$(<"$COOPERBENCH_JOB.sh")"' bash
        ) >&3 2>&3 3>&- &
        echo $! >"$_cb_job.pid"
        wait $!
        echo "exit $1 $?" >&2
        # A process left in the background may hold the pipe open for ever. This marks the end.
        printf %s "$4" >&3
    ) </dev/null >/dev/null 9>&- &
    _cb_jobs[$1]=$!
    disown
}

_cb_alive() { kill -0 "${_cb_jobs[$1]}"; } 2>/dev/null

# Kill a job's process group, and whatever left the group but still has the job's mark or name.
_cb_end() {
    local _cb_pid _cb_process _cb_found _cb_round
    read -r _cb_pid <"$_cb/$1.pid" && kill -9 -- "-$_cb_pid"
    for _cb_round in {1..20}; do
        _cb_found=
        for _cb_process in /proc/[0-9]*; do
            _cb_is_of "$1" "$_cb_process" && kill -9 "${_cb_process#/proc/}" && _cb_found=yes
        done
        [[ $_cb_found ]] || break
    done
} 2>/dev/null

_cb_is_of() {
    local _cb_entry
    read -r -d '' _cb_entry <"$2/limits"
    [[ $_cb_entry == *" $(((_cb_mark - $1) * 1024)) "* ]] && return
    while IFS= read -r -d '' _cb_entry; do
        [[ $_cb_entry == "COOPERBENCH_JOB=$_cb/$1" ]] && return
    done <"$2/environ"
    return 1
}

# Print at least $2 bytes of a file, or all of it. Most are short, and take no process to read.
_cb_read() {
    local LC_ALL=C _cb_part _cb_round
    [[ -f $1 ]] && {
        for _cb_round in {1..32}; do
            IFS= read -r -d '' -n 1024 _cb_part || { printf %s "$_cb_part"; return; }
            printf %s "$_cb_part"
            ((${#_cb_part} == 1024)) || printf '\0'
        done
        head -c "$2"
    } <"$1"
} 2>/dev/null

# A tar archive of this many bytes follows. All of it is read even if tar fails.
_cb_write() {
    local -x LC_ALL=C _cb_status _cb_rest
    {
        tar -xf - -C / 2>&1
        _cb_status=$?
        while read -r -N 65536 _cb_rest; do :; done
    } < <(exec head -c "$1")
    return $_cb_status
}

_cb_answer() { echo "$2" 1<>"$_cb/$1/done"; } 2>/dev/null

# Print the number of threads and the KiB in use. It starts no process, so it works in a fork
# bomb. Resident sizes count shared pages many times: past $1 KiB, the slow exact sum is taken.
_cb_usage() {
    local _cb_threads=(/proc/[0-9]*/task/*) _cb_total=0 _cb_file _cb_name _cb_size _cb_rest
    for _cb_file in /proc/[0-9]*/statm; do
        read -r _cb_name _cb_size _cb_rest <"$_cb_file" && ((_cb_total += _cb_size * $2))
    done
    if ((_cb_total > $1)); then
        _cb_total=0
        for _cb_file in /proc/[0-9]*/smaps_rollup; do
            while read -r _cb_name _cb_size _cb_rest; do
                [[ $_cb_name == Pss: ]] && ((_cb_total += _cb_size))
            done <"$_cb_file"
        done
    fi
    echo "${#_cb_threads[@]} $_cb_total"
} 2>/dev/null
