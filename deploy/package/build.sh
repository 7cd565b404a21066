#!/bin/sh
# Builds static binaries, .deb and .rpm packages, their checksums, and the licences that go with them.
#
#   VERSION  default: the tag of this commit, else 0.0.0-dev.TIME.COMMIT
#   ARCHES   default: "amd64 arm64"
#   DIST     where they go; default: dist
set -eu
cd "$(dirname "$0")/../.."

nfpm_version=v2.48.0
max_bytes=20000000

version() {
	git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null ||
		TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0-dev.%cd.g%h 2>/dev/null ||
		echo 0.0.0-dev
}

VERSION=${VERSION:-$(version)}
VERSION=${VERSION#v}
if ! echo "$VERSION" | grep -Eqx '[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?'; then
	printf 'VERSION is "%s", which dpkg and rpm cannot put in order\n  fix: use the form 1.2.3 or 1.2.3-rc.1\n' "$VERSION" >&2
	exit 2
fi
# The packages' files get the commit's time, so that two builds of it are the same.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export VERSION SOURCE_DATE_EPOCH

tools=$PWD/.tools/nfpm-$nfpm_version
if [ ! -x "$tools/nfpm" ]; then
	GOOS='' GOARCH='' GOBIN=$tools go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"
fi

# Nothing reaches DIST unless all of it was built.
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

export LICENSES="$stage/LICENSES"
deploy/package/notices.sh >"$LICENSES"

for GOARCH in ${ARCHES:-amd64 arm64}; do
	BINARY=$stage/drover_${VERSION}_linux_$GOARCH
	export GOARCH BINARY
	CGO_ENABLED=0 GOOS=linux go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o "$BINARY" ./cmd/drover
	bytes=$(wc -c <"$BINARY")
	if [ "$bytes" -gt $max_bytes ]; then
		printf 'the %s binary has %d bytes, and may have %d\n  fix: drop or replace the dependency that grew it\n' "$GOARCH" "$bytes" $max_bytes >&2
		exit 1
	fi
	for format in deb rpm; do
		"$tools/nfpm" package --config deploy/package/nfpm.yaml --packager $format --target "$stage" >/dev/null
	done
done
(cd "$stage" && sha256sum drover* >SHA256SUMS)

DIST=${DIST:-dist}
mkdir -p "$DIST"
rm -f "$DIST"/drover_*_linux_* "$DIST"/drover_*.deb "$DIST"/drover-*.rpm
mv "$stage"/* "$DIST"
ls -l "$DIST"
