// Package discover finds a pool's members by asking Rancher or Kubernetes.
//
// A source turns an API's replies into verdicts, one for each node. Explain asks a source once
// and shows them all. A Watcher follows a source, and passes on only lists that are whole
// and not empty, so that a fault in an API never takes a site down.
package discover

import (
	"context"
	"net/netip"
	"slices"

	"github.com/drover-lb/drover/config"
)

// A Member is one node that belongs in the pool.
type Member struct {
	Name string
	Addr netip.Addr
}

// A Membership is what discovery knows of a pool. Its slices are shared: do not change them.
type Membership struct {
	Members    []Member      // by name; no address appears twice
	Ports      []ServicePort // of the pool's service, if it has one
	HealthPort uint16        // the service's healthCheckNodePort, or 0
}

// A ServicePort is a TCP port of a service that is open on every node.
type ServicePort struct {
	Name           string
	Port, NodePort uint16
}

func (m Membership) equal(o Membership) bool {
	return slices.Equal(m.Members, o.Members) && slices.Equal(m.Ports, o.Ports) && m.HealthPort == o.HealthPort
}

// A source is one way to learn a cluster's nodes. It is used by one goroutine at a time.
type source interface {
	// connect reads tokens, certificates and kubeconfigs anew, so that a replaced file needs no reload.
	connect(ctx context.Context) (*client, error)
	// list asks for the whole cluster.
	list(ctx context.Context, c *client) (Report, error)
	// follow passes each whole answer to found, until c should be replaced. After an error it starts afresh.
	// An answer's error is a fault that asking again would not mend, such as a missing service.
	follow(ctx context.Context, c *client, found func(Report, error)) error
}

// newSource checks d and the files that it names, and sends nothing. With inTerminal, errors
// may quote a credential plugin's own words, which could hold a secret and so stay out of logs.
func newSource(d config.Discover, out config.Outbound, inTerminal bool) (source, error) {
	f, err := newFilter(d)
	if err != nil {
		return nil, err
	}
	if d.Rancher != nil {
		return &rancher{Rancher: *d.Rancher, out: out, filter: f, service: d.Service}, nil
	}
	k := &kubernetes{Kubernetes: *d.Kubernetes, out: out, filter: f, service: d.Service, accountDir: serviceAccountDir}
	k.plugin.inTerminal = inTerminal
	if k.Kubeconfig != "" {
		_, err = k.access()
	}
	return k, err
}

// Check reports what New would refuse in d, such as a context that its kubeconfig lacks.
// It sends nothing and runs no plugin.
func Check(d config.Discover) error {
	_, err := newSource(d, config.Outbound{}, false)
	return err
}
