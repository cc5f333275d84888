#!/usr/bin/env bash
# Runs the task's runner.sh on the working tree as it is, hidden tests and your own edits included.
# `run-tests --rebuild` repeats the runner's installs, as a change to native source needs.
home=/run/cooperbench
mode=$(<$home/mode)
[[ $1 != --rebuild ]] || mode=full

# The runner would apply its two patches, and wipe the tree before and after.
cat >/usr/local/bin/runner.sh <<'END'
git() { [[ $1 == @(apply|checkout|clean|reset|restore|stash) ]] || command git "$@"; }
source /run/cooperbench/runner.sh "$@"
END
mkdir -p /patches && touch /patches/{tests,submission}.patch
cd /workspace/repo
exec bash -c "$(<$home/hooks.sh)" /usr/local/bin/runner.sh "$mode" tests.patch submission.patch
