# Read the working tree with a git folder of our own: the agent's may be changed, or gone.
# `list` names what differs from the base. `pack` turns the `present` paths into objects.
set -e -o pipefail
out=$COOPERBENCH_SNAPSHOT
exclude=/opt/cooperbench/exclude # written last in a build, so whatever is newer is the agent's
export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_LITERAL_PATHSPECS=1
[[ -d /workspace/repo ]] || { rm -f /workspace/repo && mkdir -p /workspace/repo; }
cd /workspace/repo
shopt -s expand_aliases # in a pipe, a function would take a second process
alias theirs='git -c core.fsmonitor= --git-dir=.git 2>/dev/null'
alias ours='git -c core.excludesFile=$exclude --git-dir="$out/git" --work-tree=.'

# Reads paths, and prints what has changed under them and passes the given tests of `find`.
# What tools keep for themselves does not count.
changed_under() {
    local path paths=() first
    while IFS= read -r -d '' path; do
        [[ /$path == */__pycache__/* || /$path == */.*_cache/* ]] || paths+=("./${path%/}")
    done
    for ((first = 0; first < ${#paths[@]}; first += 500)); do
        find "${paths[@]:first:500}" \( -name .git -o -name __pycache__ -o -name '.*_cache' \) \
            -prune -o -newer $exclude "$@" -print0 2>/dev/null || true
    done
}

case $1 in
list)
    ours update-index -z --index-info <"$out/base"
    {
        ours ls-files -z --modified --others --exclude-standard
        # Files that are ignored, but that the agent added all the same.
        theirs diff-index -z --cached --name-only --diff-filter=A "$2" || true
    } >"$out/changed"
    while IFS= read -r -d '' path; do
        if [[ -f $path || -L $path ]]; then
            printf '%s\0' "$path" >&3
        elif [[ $path == */ ]]; then # a repository inside the repository: take its files
            find "./$path" -name .git -prune -o \( -type f -o -type l \) -print0 >&3
        elif [[ ! -e $path/.git ]]; then
            printf '%s\0' "$path"
        fi
    done <"$out/changed" >"$out/gone" 3>"$out/present"
    xargs -0 -r stat -c %s -- <"$out/present" >"$out/sizes"
    ours ls-files -z --others --ignored --exclude-standard --directory >"$out/unlisted"
    changed_under ! -type d <"$out/unlisted" >"$out/ignored"
    changed_under <"$out/submodules" >"$out/in-submodules"
    ;;
pack)
    [[ ! -s $out/gone ]] || ours update-index -z --force-remove --stdin <"$out/gone"
    add() { ours update-index -z --add --replace --stdin <"$out/present"; }
    # A file may no longer be in the encoding that the base gives it. Then its bytes are taken.
    add || { sed -i '/working-tree-encoding=/d' "$out/git/info/attributes" && add; }
    tree=$(ours write-tree --missing-ok)
    for object in "$out"/git/objects/??/*; do
        [[ ! -f $object ]] || echo "${object: -41:2}${object: -38}"
    done >"$out/objects"
    ours pack-objects -q --stdout <"$out/objects" >"$out/tree.pack"
    echo "$tree"
    ;;
history)
    # A merge whose conflicts were resolved but never committed counts as made.
    for name in HEAD MERGE_HEAD; do
        theirs rev-parse --quiet --verify "$name^{commit}" || true
    done >"$out/revisions"
    echo "^$2" >>"$out/revisions"
    theirs pack-objects -q --revs --stdout <"$out/revisions" >"$out/history.pack"
    echo "$(<"$out/revisions")"
    ;;
esac
