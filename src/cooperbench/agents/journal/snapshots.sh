# Follow a seat's sandbox from step to step. Its working tree has a git folder of our own, $STORE,
# whose index lasts between calls, so a call reads only the files that have changed.
set -e -o pipefail
exec 2>/dev/null
export GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_LITERAL_PATHSPECS=1
cd /workspace/repo
shopt -s expand_aliases # in a pipe, a function would take a second process
alias theirs='git -c core.fsmonitor= -c core.hooksPath=/dev/null --git-dir=.git'
alias ours='git -c core.excludesFile=/opt/cooperbench/exclude --git-dir="$STORE" --work-tree=.'

not_theirs=(-path /proc -o -path /sys -o -path /dev -o -path /run/cooperbench)
# Sockets, and what tools keep for themselves and make again unasked.
unseen=(-type s -o -name __pycache__ -o -name .mypy_cache -o -name .ruff_cache
    -o -path '*/.cache/go-build')

# Prints the time, the test for a file's age that `find` has, and whether old folders can be
# skipped. On an overlay they can: the first change to a file renews every folder above it.
probe() {
    local before age=none skip=
    before=$(stat -c %z /opt/cooperbench) || true
    chmod u+r /opt/cooperbench/exclude || true
    [[ $(stat -c %z /opt/cooperbench) == "$before" ]] || skip=-prune
    if find / -maxdepth 0 -newerct @1 >/dev/null; then
        age=exact
    elif find / -maxdepth 0 -cmin +1 >/dev/null; then
        age=minutes
    fi
    printf '%(%s)T %s %s\n' -1 $age "$skip"
}

# Prints the time, each process, and each file that may have changed since $BORN. Then a NUL.
scan() {
    local now roots=(/ $FOLLOWED) old=(-name '') mounts place line word words
    local format='//%f %s %Y %u %g %i %Z %z %n'
    printf -v now '%(%s)T' -1
    echo "$now"
    for place in /proc/[0-9]*; do
        words=
        read -r line <"$place/stat" || continue
        while IFS= read -r -d '' word; do words+=" ${word:0:1000}"; done <"$place/cmdline" || continue
        line=${line##*) ? }
        [[ ! $words ]] || echo "${place#/proc/} ${line%% *}${words//$'\n'/ }"
    done
    mapfile -t mounts </proc/mounts # `read` would have the kernel list them anew for each line
    for line in "${mounts[@]}"; do
        line=${line#* } place=${line%% *}
        case $place in
        /dev/shm) roots+=("$place") ;;
        / | /proc | /proc/* | /sys | /sys/* | /dev | /dev/*) ;;
        *) [[ ${line#* * } != rw* ]] || roots+=("$place") ;;
        esac
    done
    case $AGE in
    exact) old=(! -newerct "@$BORN") ;;
    minutes) old=(-cmin "+$(((now - BORN) / 60 + 2))") ;;
    esac
    {
        printf '%s\0' "${roots[@]}"
        exec find "${roots[@]}" -xdev -mindepth 1 \( "${not_theirs[@]}" -o "${unseen[@]}" \) \
            -prune -o "${old[@]}" $SKIP -o -print0
    } | xargs -0 stat -c "$format" || true
    printf '\0'
}

# Prints all that is in the folders of $STORE/folders.
names() {
    local folders=() first path
    while IFS= read -r -d '' path; do folders+=("$path"); done <"$STORE/folders"
    for ((first = 0; first < ${#folders[@]}; first += 500)); do
        find "${folders[@]:first:500}" -mindepth 1 -maxdepth 1 ! \( "${unseen[@]}" \) -print0 || true
    done
}

contents() {
    names
    printf '//\0'
    xargs -0 -r tar -cf - --numeric-owner --no-recursion <"$STORE/wanted" || true
}

# Remove any file that stands where a folder is to be, and print what the folders hold.
make_way() {
    local path
    while IFS= read -r -d '' path; do
        [[ ! -L $path && ! -e $path || -d $path && ! -L $path ]] || rm -f "$path" || true
    done <"$STORE/folders"
    names
}

# The host checks the outcome. A file that is a mount point, as /etc/hosts may be, is overwritten.
put_back() {
    set +e
    xargs -0 -r rm -rf <"$STORE/removed"
    tar -xpf "$STORE/files.tar" --numeric-owner --overwrite -C /
    . "$STORE/attributes"
    rm "$STORE/files.tar"
    [[ ! -d .git ]] || theirs update-index -q --refresh
    set -e
}

# Fill the store with $TREE. Its objects are the agent's, unless the host has sent them all.
open_store() {
    if [[ -f $STORE/pack ]]; then
        ours index-pack --stdin <"$STORE/pack" >/dev/null
        rm "$STORE/pack"
    else
        echo "$PWD/.git/objects" >"$STORE/objects/info/alternates"
    fi
    ours read-tree "$TREE"
    ours update-index -q --refresh || true
    echo "$TREE" >"$STORE/tree"
}

# If the new files are too large to follow, leave out the large ones, or their folders, for good.
leave_out_bulk() {
    local first size path total=0
    for ((first = 0; first < ${#new[@]}; first += 500)); do
        for size in $(stat -c %s -- "${new[@]:first:500}"); do ((total += size)) || true; done
    done
    ((total > NEW_BYTES)) || return 0
    while IFS= read -r -d '' path; do
        read -r size _ < <(du -sk -- "$path") || continue
        ((size * 1024 > BULK_BYTES)) || continue
        printf 'left out %s\0' "$path"
        sed -e 's/[][*?\\ ]/\\&/g' -e 's|^|/|' <<<"$path" >>"$STORE/info/exclude"
    done < <(ours ls-files -z --others --directory --no-empty-directory --exclude-standard)
    list_changes
}

list_changes() {
    local line
    changed=() new=()
    ours ls-files -z -t --modified --others --exclude-standard >"$STORE/list"
    while IFS= read -r -d '' line; do
        case $line in
        */) ;; # a repository inside the repository
        '?'*) new+=("${line:2}") ;;
        *) changed+=("${line:2}") ;;
        esac
    done <"$STORE/list"
}

# Prints fields that end in NUL, then an empty one, and then the diff from $TREE.
snapshot() {
    local tree head=
    read -r head <.git/HEAD || true
    printf 'refs %s\n' "$head"
    theirs show-ref || true
    printf '\0'
    read -r tree <"$STORE/tree"
    list_changes
    ((${#new[@]} == 0)) || leave_out_bulk
    if ((${#changed[@]} + ${#new[@]})); then
        # Naming the paths saves a second scan. It fails where a link has replaced a folder.
        printf '%s\0' "${changed[@]}" "${new[@]}" >"$STORE/list"
        ours update-index -z --add --remove --replace --stdin <"$STORE/list" || ours add --all
        tree=$(ours write-tree)
        echo "$tree" >"$STORE/tree"
    fi
    printf 'tree %s\0\0' "$tree"
    [[ $tree == "$TREE" ]] || ours diff-tree -r -z --raw -p --binary "$TREE" "$tree"
}

# Reads "commit" and "^commit" lines from $STORE/revisions.
commits() {
    theirs pack-objects -q --revs --thin --stdout <"$STORE/revisions"
}

# Make the working tree $TREE. The index must hold the working tree as it is.
check_out() {
    ours unpack-objects -q <"$STORE/pack"
    rm "$STORE/pack"
    ours read-tree --reset -u "$TREE"
    echo "$TREE" >"$STORE/tree"
}

# Put the agent's own history back: the packs in $STORE/history, and the refs in $STORE/moves.
reset_history() {
    local pack before
    for pack in "$STORE"/history/*; do
        [[ ! -f $pack ]] || { theirs unpack-objects -q <"$pack" && rm "$pack"; }
    done
    before=$(theirs rev-parse HEAD) || true
    theirs update-ref --no-deref --stdin <"$STORE/moves"
    echo "$HEAD" >.git/HEAD
    [[ $(theirs rev-parse HEAD) == "$before" ]] || theirs read-tree HEAD
}
