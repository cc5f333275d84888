# Stands for `python -m pytest ...`, which are its arguments. The fork server's process in this
# sandbox runs pytest in its place, and answers on descriptor 9 with an exit code or with "cold".
warm=/run/cooperbench/warm
[[ -f $warm/observer.py ]] && exec "$1" $warm/observer.py "${@:4}"

read -r server <$warm/server
kill -0 "$server" 2>/dev/null || exec "$@"
exec 9<> <(:)
# From here the server may open this process's streams, so no command may redirect them, however briefly.
(echo $$ 1<>$warm/calls)
until read -r -t 1 -u 9 answer; do
    [[ -d /proc/$server ]] || exit 137 # the tests have killed their parent
done
[[ $answer == cold ]] && exec "$@" 9>&-
exit "$answer"
