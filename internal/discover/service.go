package discover

import (
	"net/url"
	"strings"
)

type kubeService struct {
	Metadata metadata `json:"metadata"`
	Spec     struct {
		Type  string
		Ports []struct {
			Name, Protocol string
			Port, NodePort uint16
		}
		HealthCheckNodePort uint16
	} `json:"spec"`
}

// A service is what a pool takes from a Service.
type service struct {
	kind       string
	ports      []ServicePort
	healthPort uint16
}

// newServices follows the one Service that ref names. A list narrowed to one name needs
// only a Role with that name in resourceNames.
func newServices(prefix, ref string) *resource[kubeService, service] {
	namespace, name, _ := strings.Cut(ref, "/")
	return &resource[kubeService, service]{
		path:   prefix + "/api/v1/namespaces/" + url.PathEscape(namespace) + "/services",
		fields: "metadata.name=" + name,
		reduce: func(s *kubeService) (metadata, service) {
			kept := service{kind: s.Spec.Type, healthPort: s.Spec.HealthCheckNodePort}
			for _, p := range s.Spec.Ports {
				if p.NodePort != 0 && (p.Protocol == "" || p.Protocol == "TCP") {
					kept.ports = append(kept.ports, ServicePort{Name: quotable(p.Name), Port: p.Port, NodePort: p.NodePort})
				}
			}
			return s.Metadata, kept
		},
	}
}

// addService gives r the ports of the Service that ref names.
func (r *Report) addService(ref string, services map[string]service) error {
	_, name, _ := strings.Cut(ref, "/")
	s, exists := services[name]
	if !exists {
		return failure(nil, `correct discover.service; "kubectl get services -A" lists them`, "the cluster has no service %s", ref)
	}
	if len(s.ports) == 0 {
		return failure(nil, "give it the type NodePort or LoadBalancer; if its pods use host ports, drop discover.service and route to those",
			"the service %s, of type %s, has no TCP node port", ref, quotable(s.kind))
	}
	r.Ports, r.HealthPort = s.ports, s.healthPort
	return nil
}
