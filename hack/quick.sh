#!/usr/bin/env bash
# Runs every test that needs no root and no outside program, under the race detector, and checks the
# coverage of the cores. Arguments go to `go test`.
set -euo pipefail

cd "$(dirname "$0")/.."
least=85
cores=(./internal/controller/... ./internal/speaker/{decide,forwarding,routes} ./internal/election ./internal/traffic)
# The cloud drivers start no goroutines, and their suite would take minutes under the race detector. Only its
# tests that call a driver from several goroutines get that here. `make unit` gives it to the others, but for two sweeps.
clouds=./pkg/providers/internal/conformance
concurrent='AtOnce|Stuck'
out=bin/quick

# internal/testenv then skips what needs more, even for root.
export LB_TEST_QUICK=1 LB_TEST_REQUIRE=
# The tests are short-lived, and collecting their garbage would take a fifth of the time.
export GOGC=${GOGC:-400}

# sets PATTERN... prints numbered sets of the packages that have tests. No two of a set have the same last name.
sets() {
	go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' "$@" | grep -v -e /e2e/ -e "${clouds#.}" |
		awk -F/ '{ n = ++seen[$NF]; set[n] = set[n] " " $0 } END { for (n = 1; n in set; n++) print n set[n] }'
}

# Linking takes longer than most tests do, and Go skips it for a binary that is kept and current.
go_test=(go test -vet=off -short '-ldflags=-s -w' "$@")
status=0
CGO_ENABLED=0 "${go_test[@]}" -o $out/plain/ -skip "$concurrent" $clouds &
plain=$!
while read -r n packages; do
	# shellcheck disable=SC2086
	CGO_ENABLED=1 "${go_test[@]}" -race -o "$out/race-$n/" $packages || status=1
done < <(sets ./...)
CGO_ENABLED=1 "${go_test[@]}" -race -o $out/race-1/ -run "$concurrent" $clouds || status=1
wait $plain || status=1
((status == 0)) || exit 1

# Coverage has a run of its own, since the race detector makes its counters many times slower.
# internal/controller itself is the loop, and no core.
covered=$(go list "${cores[@]}" | grep -v 'internal/controller$' | paste -sd,)
echo 'mode: set' >$out/cores.cover
while read -r n packages; do
	# shellcheck disable=SC2086
	"${go_test[@]}" -coverpkg="$covered" -coverprofile=$out/part.cover -o "$out/cover-$n/" $packages >$out/cover.log || {
		cat $out/cover.log
		exit 1
	}
	tail -n +2 $out/part.cover >>$out/cores.cover
done < <(sets "${cores[@]}" ./internal/script)

awk -v least=$least 'NR > 1 { size[$1] = $2; runs[$1] += $3 } END {
	for (block in size) { all += size[block]; if (runs[block]) covered += size[block] }
	printf "%.1f%% of the %d statements in the cores are covered, and %d%% must be: go tool cover -html=%s\n", 100 * covered / all, all, least, FILENAME
	exit 100 * covered < least * all
}' $out/cores.cover
