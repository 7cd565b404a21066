package discover

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/drover-lb/drover/config"
)

// settleTime gathers a burst of events into one change of the pool.
const settleTime = 100 * time.Millisecond

// A kubernetes is a cluster as its own API lists it.
type kubernetes struct {
	config.Kubernetes
	out        config.Outbound
	filter     *filter
	service    string
	plugin     plugin
	accountDir string // the files of a pod's service account

	where    string // the context and server that the resources mirror
	context  string // the one in use
	nodes    *resource[kubeNode, Verdict]
	services *resource[kubeService, service] // nil without a service
}

type kubeNode struct {
	Metadata metadata `json:"metadata"`
	Spec     struct {
		Unschedulable bool    `json:"unschedulable"`
		Taints        []taint `json:"taints"`
	} `json:"spec"`
	Status struct {
		Addresses []struct {
			Type    string `json:"type"`
			Address string `json:"address"`
		} `json:"addresses"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

func (k *kubernetes) judge(kn *kubeNode) (metadata, Verdict) {
	n := node{
		name: kn.Metadata.Name, labels: kn.Metadata.Labels, deleted: kn.Metadata.DeletionTimestamp != "",
		taints: kn.Spec.Taints, cordoned: kn.Spec.Unschedulable, conditions: kn.Status.Conditions,
	}
	// The first address of a kind is in the cluster's primary IP family.
	for _, a := range slices.Backward(kn.Status.Addresses) {
		switch a.Type {
		case "InternalIP":
			n.internal = a.Address
		case "ExternalIP":
			n.external = a.Address
		}
	}
	return kn.Metadata, k.filter.judge(n)
}

func (k *kubernetes) access() (a access, err error) {
	if k.Kubeconfig == "" {
		a, err = inCluster(k.accountDir)
	} else {
		a, err = readKubeconfig(k.Kubeconfig, k.Context)
	}
	if err == nil {
		err = a.check()
	}
	return a, err
}

func (k *kubernetes) connect(ctx context.Context) (*client, error) {
	a, err := k.access()
	var c *client
	if err == nil {
		c, err = a.client(ctx, k.out, &k.plugin)
	}
	// A version means nothing to another cluster, and little after a time in which this one may have been restored.
	if where := a.context + " " + a.cluster.Server; err != nil || where != k.where {
		k.forget()
		k.where, k.context = where, a.context
	}
	return c, err
}

// forget makes the next round start with a list.
func (k *kubernetes) forget() {
	k.nodes = &resource[kubeNode, Verdict]{path: "/api/v1/nodes", reduce: k.judge}
	if k.service != "" {
		k.services = newServices("", k.service)
	}
}

func (k *kubernetes) list(ctx context.Context, c *client) (Report, error) {
	err := k.nodes.list(ctx, c)
	if err == nil && k.services != nil {
		err = k.services.list(ctx, c)
	}
	if err != nil {
		return Report{}, err
	}
	return k.report(c)
}

func (k *kubernetes) report(c *client) (Report, error) {
	r := Report{Source: "kubernetes", Server: c.server, Cluster: k.context}
	k.nodes.mu.Lock()
	r.Nodes = slices.Collect(maps.Values(k.nodes.objects))
	k.nodes.mu.Unlock()
	r.tally(k.filter, "see that the kubeconfig's context is the right cluster, and that it has nodes")
	if k.services == nil {
		return r, nil
	}
	k.services.mu.Lock()
	defer k.services.mu.Unlock()
	return r, r.addService(k.service, k.services.objects)
}

func (k *kubernetes) follow(ctx context.Context, c *client, found func(Report, error)) error {
	resources := []watchable{k.nodes}
	if k.services != nil {
		resources = append(resources, k.services)
	}
	listed := false
	for _, r := range resources {
		did, err := r.catchUp(ctx, c)
		if err != nil {
			return k.failed(err)
		}
		listed = listed || did
	}
	// A list is worth having at once: the watch after it may be refused, or held back by a proxy that buffers.
	if listed {
		report, err := k.report(c)
		report.provisional = true
		found(report, err)
	}
	err := k.watch(ctx, c, resources, func() { found(k.report(c)) })
	if errors.Is(err, errExpired) {
		k.forget() // routine: the API keeps only some minutes of history
		return nil
	}
	return k.failed(err)
}

func (k *kubernetes) failed(err error) error {
	if err != nil {
		k.forget()
	}
	if errors.Is(err, errUnauthorized) {
		k.plugin.forget()
	}
	return err
}

// A watchable is a resource of any kind.
type watchable interface {
	catchUp(context.Context, *client) (listed bool, err error)
	open(context.Context, *client) (io.ReadCloser, error)
	watch(c *client, body io.Reader, changed func()) error
}

// watch runs one watch of each resource, until the first of them ends. It calls
// report once they are open, and again after each change.
func (k *kubernetes) watch(ctx context.Context, c *client, resources []watchable, report func()) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	changed, ended := make(chan struct{}, 1), make(chan error, len(resources))
	signal := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, r := range resources {
		body, err := r.open(ctx, c)
		if err != nil {
			return err
		}
		running.Go(func() {
			defer body.Close()
			ended <- r.watch(c, body, signal)
		})
	}
	for report(); ; report() {
		select {
		case <-changed:
			time.Sleep(settleTime)
		case err := <-ended:
			// An event just before the end must not wait for the API to return.
			if len(changed) > 0 {
				report()
			}
			return err
		}
	}
}
