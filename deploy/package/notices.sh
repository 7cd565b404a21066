#!/bin/sh
# Prints the licences of drover and of all that is built into it. Most of them must go with any copy of the binary.
set -eu
cd "$(dirname "$0")/../.."

modules=$(CGO_ENABLED=0 GOOS=linux go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/drover)

cat LICENSE
printf '\n======== The Go standard library\n\n'
# Some distributions keep Go's licence elsewhere.
cat "$(go env GOROOT)/LICENSE" 2>/dev/null || echo 'Its licence is that of golang.org/x/sys, below.'

echo "$modules" | LC_ALL=C sort -u | while read -r module dir; do
	found=
	for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE* "$dir"/PATENTS*; do
		[ -f "$file" ] || continue
		printf '\n======== %s: %s\n\n' "$module" "${file##*/}"
		cat "$file"
		found=yes
	done
	if [ -z "$found" ]; then
		printf '%s has no licence file in "%s"\n  fix: drop that dependency, or add the name of its file to %s\n' "$module" "$dir" "$0" >&2
		exit 1
	fi
done
