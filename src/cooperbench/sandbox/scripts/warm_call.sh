# Stands for `python -m pytest ...`, which are its arguments. The fork server's process in this
# sandbox runs the runner's first such call, and answers with an exit code.
warm=/run/cooperbench/warm
set -o noclobber
{ true >$warm/called; } 2>/dev/null || exec "$@"
[[ -f $warm/observer.py ]] && exec "$1" $warm/observer.py "$@"

# That process is then the only writer, so the read ends when it does, and needs no time limit.
exec 8<>$warm/answer 9<$warm/answer 8>&-
# From here it may open this process's streams, so no command may redirect them, however briefly.
(echo $$ 1<>$warm/call)
read -r -u 9 code || exit 1
# Without this report the host throws the run away, and runs the suite cold.
printf warm >|/run/cooperbench/reports/warm
exit "$code"
