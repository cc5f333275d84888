#!/usr/bin/env bash
# Stands first on PATH as `go`. `go test` writes its JSON events to a report, and the runner is
# shown them in the form that it asked for.
PATH=${PATH/\/run\/cooperbench\/go:/}
[[ $1 == test ]] || exec go "$@"
shift
shopt -s extglob

form=quiet
for flag in $GOFLAGS "$@"; do
    case $flag in
    -v | --v | -v=true | -test.v) [[ $form == json ]] || form=verbose ;;
    -json | --json | -json=true) form=json ;;
    esac
done

# `go test` prints a line PASS only if no package is named, and a last line FAIL only if one is.
package= is_value=
for word; do
    [[ $word == -args ]] && break
    [[ $word == -* || $is_value ]] || package=$word
    case $word in
    -*=* | [!-]* | -[acnvx] | -@(race|short|cover|failfast|json|benchmem|fullpath|trimpath|work|[am]san)) is_value= ;;
    *) is_value=1 ;;
    esac
done

# The events' Output fields add up to what -v prints. Without -v, only a failed test has output.
show() {
    [[ $form == json ]] && exec cat
    local event test text indent output='"Output":"(([^"\\]|\\.)*)"' named='"Test":"(([^"\\]|\\.)*)"'
    local -A held=()
    while IFS= read -r event; do
        [[ $event == '{"'* ]] || { printf '%s\n' "$event"; continue; }
        test= text=
        [[ $event =~ $named ]] && test=${BASH_REMATCH[1]}
        [[ $event =~ $output ]] && text=${BASH_REMATCH[1]//%/%%}
        indent=${test//[^\/]/}
        indent=${indent//\//    } # of a subtest's result and, without -v, of its messages
        [[ $text =~ ^\ *(---\ .*) ]] && text=$indent${BASH_REMATCH[1]}
        if [[ $form == verbose ]]; then
            printf -- "$text"
        elif [[ ! $test ]]; then
            [[ $text == 'PASS\n' && $package ]] || printf -- "$text"
        elif [[ $text == *'--- FAIL: '* ]]; then
            printf -- "$text${held[$test]}"
            held[$test]=
        elif [[ $event == *'"Action":"'@(pass|fail|skip)'"'* ]]; then
            [[ $event == *'"Action":"fail"'* ]] && printf -- "${held[$test]}"
            held[$test]=
        elif [[ $text != '=== '* ]]; then
            held[$test]+=${text:+$indent}$text
        fi
    done
    for text in "${held[@]}"; do printf -- "$text"; done # of a test in which the process died
}

# The compiler's errors go in the report too, since a runner may never print what it has captured.
report=/run/cooperbench/reports/$$.go errors=/run/cooperbench/$$.errors
echo go >$report
set -o pipefail
{ go test -json "$@" 2>&1 >&3 | tee $errors >&2; } 3>&1 | tee -a $report | show
status=$?
[[ $status == 0 || ! $package || $form == json ]] || echo FAIL
cat $errors >>$report
exit $status
