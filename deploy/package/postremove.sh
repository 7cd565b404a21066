#!/bin/sh
# /var/lib/drover and its user stay, even on a purge: the folder holds keys that cannot be made again.
set -e

if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
