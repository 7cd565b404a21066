// Command drover is a load balancer for the nodes of Rancher, RKE2, k3s and OpenShift.
package main

import (
	"context"
	"os"

	"github.com/drover-lb/drover/cmd/internal/cli"
)

// version is set by a release build, with -ldflags "-X main.version=…".
var version string

func main() {
	os.Exit(cli.Main(context.Background(), version, os.Args[1:], os.Stdout, os.Stderr))
}
