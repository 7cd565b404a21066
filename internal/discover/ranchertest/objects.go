package ranchertest

import (
	"cmp"
	"maps"
	"strings"
)

const created = "2026-01-05T09:00:00Z"

func (c Cluster) workspace() string { return cmp.Or(c.Workspace, "fleet-default") }

func (c Cluster) nodePoolID(prefix string) string {
	if prefix == "" {
		return ""
	}
	return c.ID + ":np-" + strings.TrimSuffix(prefix, "-")
}

func clusters(all []Cluster) (items []object) {
	for _, c := range all {
		items = append(items, object{"type": "cluster", "id": c.ID, "name": c.Name, "state": "active", "fleetWorkspaceName": c.workspace()})
	}
	return items
}

// nodes lists those of the cluster with that id, or of all if it is "".
func nodes(all []Cluster, id string) (items []object) {
	for _, c := range all {
		if id != "" && c.ID != id {
			continue
		}
		for _, n := range c.Nodes {
			items = append(items, n.object(c))
		}
	}
	return items
}

func (n Node) object(c Cluster) object {
	state, ready := "active", "True"
	if n.NotReady {
		state, ready = "unavailable", "Unknown"
	}
	if n.Cordoned {
		state = "cordoned" // which hides "unavailable"
	}
	var taints []object // null if there are none
	for _, key := range n.Taints {
		taints = append(taints, object{"type": "/v3/schemas/taint", "key": key, "effect": "NoSchedule"})
	}
	o := object{
		"type": "node", "id": c.ID + ":machine-" + n.Name, "clusterId": c.ID, "created": created,
		"nodeName": n.Name, "hostname": n.Name, "state": cmp.Or(n.State, state),
		"ipAddress": n.IP, "externalIpAddress": n.ExternalIP, "nodePoolId": c.nodePoolID(n.NodePool),
		"worker": true, "controlPlane": false, "etcd": false, "unschedulable": n.Cordoned,
		"labels": n.Labels, "taints": taints,
		"conditions": []object{{"type": "Registered", "status": "True"}, {"type": "Ready", "status": ready}},
	}
	maps.DeleteFunc(o, func(_ string, value any) bool { return value == "" })
	o["name"] = "" // a display name, which few set
	return o
}

func nodePools(all []Cluster, id string) (items []object) {
	for _, c := range all {
		seen := map[string]bool{"": true}
		for _, n := range c.Nodes {
			if c.ID == id && !seen[n.NodePool] {
				seen[n.NodePool] = true
				items = append(items, object{"type": "nodePool", "id": c.nodePoolID(n.NodePool), "clusterId": id, "name": "", "hostnamePrefix": n.NodePool})
			}
		}
	}
	return items
}

// machines lists those of every cluster in a workspace. A custom node's Machine has no pool label.
func machines(all []Cluster, workspace string) (items []object) {
	for _, c := range all {
		for _, n := range c.Nodes {
			if c.workspace() != workspace || n.NodePool != "" {
				continue
			}
			labels := object{"cluster.x-k8s.io/cluster-name": c.Name}
			if n.MachinePool != "" {
				labels["rke.cattle.io/rke-machine-pool-name"] = n.MachinePool
			}
			name := c.Name + "-" + n.Name
			metadata := object{"name": name, "namespace": workspace, "labels": labels}
			if n.MachineDeleted {
				metadata["deletionTimestamp"] = created
			}
			items = append(items, object{
				"type": "cluster.x-k8s.io.machine", "id": workspace + "/" + name, "metadata": metadata,
				"spec": object{"clusterName": c.Name}, "status": object{"nodeRef": object{"name": n.Name}},
			})
		}
	}
	return items
}
