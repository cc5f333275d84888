# Leave the repository with the base commit and its past, and nothing that came after.
set -e
cd /workspace/repo
chown -R 0:0 .git 2>/dev/null || true
git -c safe.directory='*' branch --force cooperbench-base HEAD
# A clone over the wire protocol copies only what the branch reaches, and the tags on the way.
past() {
    git clone --quiet --no-local --no-checkout --single-branch --branch cooperbench-base \
        --template= "$@" . /workspace/.past
}
past || past --depth 1 # a mirror may lack large files of older commits
rm -rf .git
find . -mindepth 2 -name .git -type f -exec rm {} + # submodules, whose objects went with .git
mv /workspace/.past/.git .git
rmdir /workspace/.past
git remote remove origin
git branch --move main
git config user.name agent
git config user.email agent@localhost
git config gc.auto 0
# Every sandbox sees new inode numbers, which must not make git read every file again.
git config core.checkStat minimal
git config core.trustctime false

# What the Dockerfile changed in tracked files becomes one more commit, and so is in nobody's patch.
git read-tree --reset HEAD
git add --update
edited=$(git write-tree)
git reset --quiet --hard
git add --update # under some .gitattributes, even a new checkout differs from its commit
if [[ $edited != $(git write-tree) ]]; then
    day=$(git log -1 --format=%cI) # so that every build gives the commit the same id
    git reset --quiet --hard "$(GIT_AUTHOR_DATE=$day GIT_COMMITTER_DATE=$day \
        git commit-tree -p HEAD -m "Set up the environment" "$edited")"
    mkdir -p /opt/cooperbench && touch /opt/cooperbench/edited
fi
git reset --quiet
rm -rf .git/logs
mkdir -p .git/info .git/hooks
# Agents must not find it: it names the hidden tests, and its exit trap would wipe their work.
rm -f /usr/local/bin/runner.sh
