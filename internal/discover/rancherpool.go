package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

const machinePoolLabel = "rke.cattle.io/rke-machine-pool-name"

// A placement is what Rancher's pools say of one node. Its zero value is a node that stays in the wanted pool.
type placement struct {
	objection string
	deleted   bool
}

// A nodePool is a pool of an RKE1 cluster. The UI calls it by its prefix.
type nodePool struct {
	ID             string `json:"id"`
	Name           string `json:"name"`
	HostnamePrefix string `json:"hostnamePrefix"`
}

// A machine is a Cluster API Machine, which alone knows the pool of an RKE2 or k3s node.
type machine struct {
	Metadata metadata
	Spec     struct{ ClusterName string }
	Status   struct{ NodeRef struct{ Name string } }
}

// placements places each node, by id.
func (r *rancher) placements(ctx context.Context, c *client, cluster rancherCluster, nodes map[string]*rancherNode) (map[string]placement, error) {
	for _, n := range nodes {
		if n.NodePoolID != "" {
			return r.nodePools(ctx, c, cluster, nodes)
		}
	}
	return r.machinePools(ctx, c, cluster, nodes)
}

func (r *rancher) nodePools(ctx context.Context, c *client, cluster rancherCluster, nodes map[string]*rancherNode) (map[string]placement, error) {
	pools := map[string]placement{}
	_, err := collect(ctx, c, "/v3/clusters/"+url.PathEscape(cluster.ID)+"/nodepools", url.Values{}, func(p *nodePool) {
		prefix := strings.TrimSuffix(p.HostnamePrefix, "-")
		switch r.Pool {
		case p.ID, strings.TrimPrefix(p.ID, cluster.ID+":"), p.Name, p.HostnamePrefix, prefix:
			pools[p.ID] = placement{}
		default:
			pools[p.ID] = placement{objection: fmt.Sprintf("is in the node pool %q", quotable(cmp.Or(prefix, p.Name, p.ID)))}
		}
	})
	return placeNodes(nodes, pools, func(n *rancherNode) string { return n.NodePoolID }, "is in no node pool"), err
}

func (r *rancher) machinePools(ctx context.Context, c *client, cluster rancherCluster, nodes map[string]*rancherNode) (map[string]placement, error) {
	const useSelector = "label the nodes, and use a selector in place of pool"
	byName := map[string]placement{}
	// Cluster roles grant Machines one by one, by name, and only /v1 turns that into a list.
	path := "/v1/cluster.x-k8s.io.machines/" + url.PathEscape(cmp.Or(cluster.Workspace, "fleet-default"))
	_, err := collect(ctx, c, path, url.Values{}, func(m *machine) {
		pool, name := m.Metadata.Labels[machinePoolLabel], m.Status.NodeRef.Name
		if m.Spec.ClusterName != cluster.Name || pool == "" || name == "" {
			return
		}
		place := placement{deleted: m.Metadata.DeletionTimestamp != ""}
		if pool != r.Pool {
			place.objection = fmt.Sprintf("is in the machine pool %q", quotable(pool))
		}
		// A replacement may take the node name of a Machine that is still being deleted.
		if _, taken := byName[name]; !taken || !place.deleted {
			byName[name] = place
		}
	})
	switch {
	case errors.Is(err, errUnauthorized):
		// The same token has just listed the nodes.
		return nil, failure(err, "make a token with no scope; or "+useSelector,
			"the token is scoped to the cluster %s, so Rancher answers 401 when it asks for machine pools", quotable(cluster.ID))
	case errors.Is(err, errNotFound), err == nil && len(byName) == 0:
		return nil, failure(nil, "give the token's user the role View Nodes (nodes-view); a custom or imported cluster has no pools, so "+useSelector,
			"%s shows this token no machine pools in the cluster %q", c.server, r.Cluster)
	case err != nil:
		return nil, err
	}
	return placeNodes(nodes, byName, func(n *rancherNode) string { return n.NodeName }, "is in no machine pool"), nil
}

// placeNodes gives each node, by its id, the placement under its key, or else the objection.
func placeNodes(nodes map[string]*rancherNode, byKey map[string]placement, key func(*rancherNode) string, objection string) map[string]placement {
	places := make(map[string]placement, len(nodes))
	for id, n := range nodes {
		place, known := byKey[key(n)]
		if !known {
			place.objection = objection
		}
		places[id] = place
	}
	return places
}
