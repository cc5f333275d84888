# After the runner's rehearsal: keep what it installed, and put the repository back at the base.
set -e
cd /workspace/repo
home=/opt/cooperbench

# pip builds in throwaway environments. Keep what it downloaded, so that it can do so offline,
# but not the versions that it only tried.
mkdir -p $home/wheels
keep() { python -m pip download --quiet --no-deps --dest $home/wheels "$@" </dev/null; }
if [[ -f $home/pip.log ]]; then
    installed=" $(grep -a 'Successfully installed' $home/pip.log | tr 'A-Z_.\n' 'a-z\-\- ') "
    wanted=()
    while read -r name version; do
        spelled=$(echo "$name-$version" | tr 'A-Z_.' 'a-z\-\-')
        [[ $installed != *" $spelled "* ]] || wanted+=("$name==$version")
    done < <(sed -nE 's/.*(Downloading|Using cached) ([^ ]*\/)?([A-Za-z0-9_.]+)-([0-9][^- ]*)(-[^ ]+\.whl|\.tar\.gz)( .*)?$/\3 \4/p' \
        $home/pip.log | sort -u)
    # Two versions of one package cannot come in one call.
    [[ ! $wanted ]] || keep "${wanted[@]}" || for one in "${wanted[@]}"; do keep "$one" || true; done
fi

# A runner that resets the tree before it applies a patch has its tests run without the Dockerfile's edits.
first=$(grep -Em1 '^\++ git (reset --hard|checkout (HEAD )?(-- )?\.$|restore \.$|stash|apply)' $home/trace || true)
if [[ -f $home/edited && $first && $first != *" git apply"* ]]; then
    git reset --quiet --hard HEAD~
fi

rm -rf $home/{pip.log,trace,edited} .git/{logs,ORIG_HEAD} /patches/* /usr/local/bin/runner.sh cooperbench-rehearsal
git reset --quiet --hard
# What the build left in the tree is no part of an agent's patch.
{
    printf '%s\n' __pycache__/ .pytest_cache/
    git ls-files -z --others --exclude-standard --directory --no-empty-directory | tr '\0' '\n' |
        sed -e 's/[][*?\\ ]/\\&/g' -e 's|^|/|'
} >$home/exclude
cp $home/exclude .git/info/exclude
# Python trusts its bytecode while a file's size and second stay the same. Let that second pass.
sleep 1
git update-index -q --refresh
