#!/bin/sh
# Stands first on PATH as `python` and `python3`, so that `-m unittest` writes a report.
ours=/run/cooperbench/python:
case $PATH in *$ours*) PATH=${PATH%%$ours*}${PATH#*$ours} ;; esac
options=
while [ "${1#-[BbuOW]}" != "$1" ] && [ "$1" != -W ]; do
    options="$options $1"
    shift
done
if [ "$1 $2" = "-m unittest" ]; then
    shift 2
    exec "${0##*/}" $options -c "$(cat /run/cooperbench/unittest_report.py)" "$@"
fi
exec "${0##*/}" $options "$@"
