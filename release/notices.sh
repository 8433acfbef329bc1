#!/bin/sh
# Copies the licences and notices of all that the shipped commands link into a directory, from the module's root.
set -eu
out=$1
mkdir -p "$out/go"

# Takes a directory's, if it has any.
copy() {
	for file in "$1"/LICEN[CS]E* "$1"/[Ll]icen[cs]e* "$1"/COPYING* "$1"/NOTICE* "$1"/PATENTS*; do
		if [ -f "$file" ] && [ ! -f "$2/${file##*/}" ]; then
			mkdir -p "$2"
			cp --no-preserve=mode "$file" "$2/"
		fi
	done
}

copy "$(go env GOROOT)" "$out/go"
packages=$(CGO_ENABLED=0 go list -buildvcs=false -deps -tags grpcnotrace,nethttpomithttp2 \
	-f '{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{$.Dir}}|{{.Dir}}{{end}}{{end}}' ./cmd/kegress ./cmd/kegress-inject)
printf '%s\n' "$packages" | while read -r module dirs; do
	dir=${dirs%|*} root=${dirs#*|}
	# Code that a module has taken from elsewhere keeps its licence in its own directory.
	while [ "$dir" != "$root" ]; do
		copy "$dir" "$out/$module${dir#"$root"}"
		dir=${dir%/*}
	done
	copy "$root" "$out/$module"
	[ -d "$out/$module" ] || { echo "$module has no licence file" >&2; exit 1; }
done
printf '%s\n' 'Each directory is named for a Go module and its version, and holds its notices.' \
	'"go mod download MODULE@VERSION" gets its source, which is used unchanged.' >"$out/README"
