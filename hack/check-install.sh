#!/usr/bin/env bash
# Checks that "go install" of cmd/lb-controller works from a git URL, as it must for users:
# with no replace lines, and with only the files that a module download holds.
# The URL is redirected to a local repository that holds the working tree.
set -euo pipefail

cd "$(dirname "$0")/.."
module=$(go list -m)
cache=$(go env GOMODCACHE)
version=v0.0.0-check.$$
work=$(mktemp -d)

# The shared module cache saves compiling every dependency again, but must not remember this repository.
forget() {
	chmod -R u+w "$cache/$module@$version" 2>/dev/null || true
	rm -rf "$work" "$cache/$module@$version" "$cache/cache/download/$module/@v/$version".*
	rmdir "$cache/${module%/*}" 2>/dev/null || true
	rm -f "$cache/cache/download/$module/@v/list" # go writes it again.
	{ grep -ls "https://$module\$" "$cache"/cache/vcs/*.info || true; } | while read -r info; do
		rm -rf "${info%.info}"{,.info,.lock}
	done
}
trap forget EXIT

export GIT_CONFIG_GLOBAL=$work/gitconfig GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
git config --global "url.file://$work/repository.insteadOf" "https://$module"
git config --global user.name check
git config --global user.email check@example.com

git init -q --bare -b main "$work/repository"
snapshot=(git --git-dir "$work/repository" --work-tree .)
"${snapshot[@]}" add -A
"${snapshot[@]}" commit -qm snapshot
"${snapshot[@]}" tag "$version"

cd "$work"
GOPRIVATE=$module GOBIN=$work/bin go install "$module/cmd/lb-controller@$version"

says() {
	local want=$1
	shift
	[[ $(bin/lb-controller "$@") == *"$want"* ]] || {
		echo "'lb-controller $*' does not print \"$want\"" >&2
		exit 1
	}
}
says "$version" version
says Examples: --help
says "bash completion" completion bash
echo "go install $module/cmd/lb-controller works"
