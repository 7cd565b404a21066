package discover

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/internal/outbound"
	"github.com/drover-lb/drover/internal/textfile"
)

// A rancher is a cluster as Rancher's API lists it. It has no watch, so each round is one list.
type rancher struct {
	config.Rancher
	out     config.Outbound
	filter  *filter
	service string
}

type rancherCluster struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Workspace string `json:"fleetWorkspaceName"`
}

// Any field of a rancherNode may be absent or null.
type rancherNode struct {
	ID                string            `json:"id"`
	ClusterID         string            `json:"clusterId"`
	NodeName          string            `json:"nodeName"` // "name" is a display name, and mostly empty
	RequestedHostname string            `json:"requestedHostname"`
	NodePoolID        string            `json:"nodePoolId"`
	State             string            `json:"state"`
	Removed           string            `json:"removed"`
	IPAddress         string            `json:"ipAddress"`
	ExternalIPAddress string            `json:"externalIpAddress"`
	Unschedulable     bool              `json:"unschedulable"`
	Labels            map[string]string `json:"labels"`
	Taints            []taint           `json:"taints"`
	Conditions        []condition       `json:"conditions"`
}

// rancherRoot drops the "/v3" with which Rancher shows its address beside a new token, and any user.
func rancherRoot(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/v3")
}

func (r *rancher) connect(context.Context) (*client, error) {
	token, err := textfile.Secret(r.TokenFile)
	if err != nil {
		return nil, failure(err, "put Rancher's bearer token, and nothing else, in token_file", "cannot read Rancher's token: %v", err)
	}
	token = strings.TrimPrefix(token, "Bearer ")
	transport, err := outbound.Transport(r.out)
	if err == nil && r.CA != "" {
		transport.TLSClientConfig.RootCAs, err = outbound.Roots(r.out.CA, r.CA)
	}
	if err != nil {
		return nil, err
	}
	return &client{server: rancherRoot(r.URL), transport: transport, authorization: "Bearer " + token, fixes: fixes{
		address:      "check that discover.rancher.url is the address of Rancher's UI",
		trust:        "use a name that it holds, and set discover.rancher.ca to the root that Rancher serves at /cacerts",
		unauthorized: "the token has expired, was revoked or is scoped to another cluster: make a new one, and put it in " + r.TokenFile,
		forbidden:    "give the token's user the cluster role View Nodes (nodes-view), and for a service the right to list it",
	}}, nil
}

func (r *rancher) follow(ctx context.Context, c *client, found func(Report, error)) error {
	report, err := r.list(ctx, c)
	if err == nil {
		found(report, nil)
	}
	return err
}

func (r *rancher) list(ctx context.Context, c *client) (Report, error) {
	// The name is looked up each time, since a cluster that is made again keeps its name but not its id.
	cluster, err := r.cluster(ctx, c)
	if err != nil {
		return Report{}, err
	}
	nodes, err := r.nodes(ctx, c, cluster)
	if err != nil {
		return Report{}, err
	}
	var pools map[string]placement
	if r.Pool != "" && len(nodes) > 0 {
		if pools, err = r.placements(ctx, c, cluster, nodes); err != nil {
			return Report{}, err
		}
	}
	report := Report{Source: "rancher", Server: c.server, Cluster: quotable(cluster.ID)}
	for id, n := range nodes {
		report.Nodes = append(report.Nodes, r.filter.judge(node{
			name: cmp.Or(n.NodeName, n.RequestedHostname, id), internal: n.IPAddress, external: n.ExternalIPAddress,
			labels: n.Labels, taints: n.Taints, conditions: n.Conditions, cordoned: n.Unschedulable,
			deleted:   n.Removed != "" || n.State == "removing" || pools[id].deleted,
			otherPool: pools[id].objection,
		}))
	}
	// Rancher answers a user who may see no node with an empty list, not with 403.
	report.tally(r.filter, "give the token's user the cluster role View Nodes (nodes-view), and see that the cluster has nodes")
	if r.service == "" {
		return report, nil
	}
	services := newServices("/k8s/clusters/"+url.PathEscape(cluster.ID), r.service)
	if err := services.list(ctx, c); err != nil {
		return Report{}, err
	}
	return report, report.addService(r.service, services.objects)
}

func (r *rancher) cluster(ctx context.Context, c *client) (rancherCluster, error) {
	// A cluster-scoped token is refused on every path that does not hold its cluster's id.
	mayBeID := r.Cluster == "local" || strings.HasPrefix(r.Cluster, "c-")
	var byID error
	if mayBeID {
		var cluster rancherCluster
		byID = c.get(ctx, "/v3/clusters/"+url.PathEscape(r.Cluster), &cluster)
		if byID == nil && cluster.ID == r.Cluster {
			return cluster, nil
		}
		if byID != nil && !errors.Is(byID, errNotFound) && !errors.Is(byID, errForbidden) {
			return cluster, byID
		}
	}
	var named []rancherCluster
	var others []string
	_, err := collect(ctx, c, "/v3/clusters", url.Values{"name": {r.Cluster}}, func(cluster *rancherCluster) {
		// Rancher ignores a filter that it does not know.
		if cluster.Name == r.Cluster {
			named, others = append(named, *cluster), append(others, cluster.ID)
		}
	})
	switch {
	case errors.Is(err, errUnauthorized) && byID != nil:
		return rancherCluster{}, byID
	case errors.Is(err, errUnauthorized):
		return rancherCluster{}, failure(errUnauthorized,
			"if the token is scoped to the cluster, write the cluster's id (c-...) in place of its name; otherwise make a new token, and put it in "+r.TokenFile,
			"%s gave 401 Unauthorized when asked for the cluster named %q", c.server, r.Cluster)
	case err != nil:
		return rancherCluster{}, err
	case len(named) == 0:
		return rancherCluster{}, failure(nil, r.clusterFix(ctx, c), "%s shows this token no cluster with the name or id %q", c.server, r.Cluster)
	case len(named) > 1:
		return rancherCluster{}, failure(nil, "write its id instead, one of: "+quotable(strings.Join(others, ", ")),
			"%d clusters are named %q", len(named), r.Cluster)
	}
	return named[0], nil
}

func (r *rancher) clusterFix(ctx context.Context, c *client) string {
	const fix = "give the token's user the role View Nodes (nodes-view) in that cluster"
	var seen []string
	_, err := collect(ctx, c, "/v3/clusters", url.Values{}, func(cluster *rancherCluster) {
		seen = append(seen, cluster.Name+" ("+cluster.ID+")")
	})
	if err != nil || len(seen) == 0 {
		return fix
	}
	return fix + ", or use one of: " + quotable(strings.Join(seen, ", "))
}

// nodes returns the cluster's nodes by id, from the one path that scoped tokens may use too.
func (r *rancher) nodes(ctx context.Context, c *client, cluster rancherCluster) (map[string]*rancherNode, error) {
	path := "/v3/clusters/" + url.PathEscape(cluster.ID) + "/nodes"
	// By id, because a page whose first node has just gone starts the list again.
	nodes := map[string]*rancherNode{}
	// Rancher builds the whole list for each page, so the largest page is the cheapest.
	last, err := collect(ctx, c, path, url.Values{"limit": {"-1"}}, func(n *rancherNode) { nodes[n.ID] = n })
	if err != nil {
		return nil, err
	}
	if len(nodes) < last.Pagination.Total {
		return nil, failure(nil, "ask again; if it lasts, see whether Rancher is healthy",
			"%s gave only %d of its %d nodes", c.server+path, len(nodes), last.Pagination.Total)
	}
	for id, n := range nodes {
		if n.ClusterID != "" && n.ClusterID != cluster.ID {
			delete(nodes, id)
		}
	}
	return nodes, nil
}
