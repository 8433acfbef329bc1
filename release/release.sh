#!/bin/sh
# Leaves the archives of VERSION, their SBOMs and checksums in dist/. Two runs on one commit give the same bytes.
set -eu
case "${VERSION:-}" in
*[!0-9A-Za-z.-]*) VERSION= ;;
esac
case "$VERSION" in
v[0-9]*.[0-9]*.[0-9]*) ;;
*) echo 'name the release, as in: make release VERSION=v0.1.0' >&2; exit 1 ;;
esac
export VERSION LC_ALL=C GOWORK=off GOFLAGS= GOAMD64=v1 GOARM64=v8.0 GOPPC64=power8
date=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOBIN=$work CGO_ENABLED=0 go install -trimpath github.com/CycloneDX/cyclonedx-gomod/cmd/cyclonedx-gomod@v1.10.0

rm -rf dist
mkdir dist
for arch in ${ARCHES:-amd64 arm64 s390x ppc64le}; do
	name=kegress_${VERSION#v}_linux_$arch
	dir=$work/$name
	GOOS=linux GOARCH=$arch sh cmd/kegress/build.sh -buildvcs=false -o "$dir/"
	GOOS=linux GOARCH=$arch sh release/notices.sh "$dir/licenses"
	cp -R deploy docs README.md "$dir/"
	find "$dir/deploy" -name kustomization.yaml -exec sed -i "s/newTag: .*/newTag: $VERSION/" {} +
	tar -C "$dir" -c --sort=name --mtime="@$date" --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --format=gnu \
		-f "$work/archive" README.md deploy docs kegress kegress-inject licenses
	gzip -9n <"$work/archive" >"dist/$name.tar.gz"
	for command in kegress kegress-inject; do
		"$work/cyclonedx-gomod" bin -json -std -noserial -notimestamp -version "$VERSION" \
			-output "dist/$command${name#kegress}.sbom.json" "$dir/$command"
	done
done
cd dist
sha256sum -- * >"$work/checksums.txt"
mv "$work/checksums.txt" .
