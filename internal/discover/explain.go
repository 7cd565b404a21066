package discover

import (
	"context"
	"net/url"

	"github.com/drover-lb/drover/config"
)

// Explain asks d's source once. A list in which no node is in is no error here: see Report.Problem.
func Explain(ctx context.Context, d config.Discover, out config.Outbound) (Report, error) {
	src, c, err := connectOnce(ctx, d, out)
	if err != nil {
		return Report{}, err
	}
	defer c.close()
	return src.list(ctx, c)
}

// IngressAnnotations reads an Ingress of d's cluster or, if d asks Rancher, of the cluster that
// Rancher itself runs in. Discovery does not need that right, so a refusal is no fault.
func IngressAnnotations(ctx context.Context, d config.Discover, out config.Outbound, namespace, name string) (map[string]string, error) {
	_, c, err := connectOnce(ctx, d, out)
	if err != nil {
		return nil, err
	}
	defer c.close()
	path := "/apis/networking.k8s.io/v1/namespaces/" + url.PathEscape(namespace) + "/ingresses/" + url.PathEscape(name)
	if d.Rancher != nil {
		path = "/k8s/clusters/local" + path
	}
	var ingress struct {
		Metadata struct{ Annotations map[string]string }
	}
	err = c.get(ctx, path, &ingress)
	return ingress.Metadata.Annotations, err
}

func connectOnce(ctx context.Context, d config.Discover, out config.Outbound) (source, *client, error) {
	src, err := newSource(d, out, true)
	if err != nil {
		return nil, nil, err
	}
	c, err := src.connect(ctx)
	return src, c, err
}
