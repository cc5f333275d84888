#!/bin/sh
# Stands first on PATH as `python` and `python3`, so that `-m unittest` writes a report.
PATH=$(printf %s "$PATH" | sed 's|/run/cooperbench/python:||')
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
