# Read and set a sandbox's working tree. The index and the objects are our own, so the agent's git
# is untouched.
set -e
exec 2>/dev/null
export GIT_DIR=$FOLDER GIT_WORK_TREE=$PWD GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null
if [[ ! -f $GIT_DIR/index ]]; then
    git init --quiet --template=
    echo "$PWD/.git/objects" >"$GIT_DIR/objects/info/alternates"
    echo "$BASE" >"$GIT_DIR/shallow"
    git read-tree "$BASE"
fi

# Print the tree's id and then, unless it is $LAST, a pack of what is new in it.
read_tree() {
    git -c core.excludesFile=/opt/cooperbench/exclude add --all --ignore-errors || true
    tree=$(git write-tree)
    echo "$tree"
    [[ $tree != "$LAST" ]] || return 0
    git cat-file -e "$LAST" || LAST=$BASE^{tree}
    git pack-objects -q --revs --stdout --window=0 --compression=1 <<<"$tree"$'\n'"^$LAST"
}

# Turn the tree that was read last into $TREE, whose objects are in the file $FOLDER.pack.
set_tree() {
    git unpack-objects -q <"$FOLDER.pack"
    git read-tree -u --reset "$TREE"
    echo done
}
