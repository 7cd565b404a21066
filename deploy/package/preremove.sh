#!/bin/sh
# Stops drover on removal (dpkg says "remove", rpm "0"), and leaves it serving through an update.
set -e

case "$1" in
remove | 0)
	if [ -d /run/systemd/system ]; then systemctl stop drover.service || true; fi
	if command -v systemctl >/dev/null; then systemctl --no-reload disable drover.service || true; fi
	;;
esac
