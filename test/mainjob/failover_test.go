package mainjob

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-lb/drover/internal/status"
	"github.com/drover-lb/drover/internal/testkit"
	"github.com/drover-lb/drover/test/internal/rig"
	"github.com/drover-lb/drover/test/internal/standin"
)

func TestNoRequestFailsWhenANodeDoes(t *testing.T) {
	ca := testkit.NewCA(t)
	cert := ca.Issue(t, site)
	var nodes []*standin.Node // each is named for its address
	for range 3 {
		node := standin.NewNode(t, loopback(rig.FreePort(t)))
		node.Serve(standin.Listen(t, node.Name))
		nodes = append(nodes, node)
	}
	d := rig.Drover(t, fmt.Sprintf(`
listeners: {https: "127.0.0.1:0", http: off}
pools:
  rancher: {nodes: [%q, %q, %q], health: {url: "http://%s/ping", body: pong}}
routes:
  - {host: %[4]s, to: "http://rancher", tls: {cert: %q, key: %q}}
`, nodes[0].Name, nodes[1].Name, nodes[2].Name, site, cert.CertFile, cert.KeyFile))
	load := standin.StartLoad(t, d.Addr("https"), ca.Pool(), "https://"+site, true)

	used := func(node *standin.Node) {
		before := node.Served.Load()
		testkit.Eventually(t, node.Name+" to get requests", func() bool { return node.Served.Load() > before+20 })
	}
	down := func(node *standin.Node, reason string) {
		testkit.Eventually(t, node.Name+" to be down", func() bool { return d.Node("rancher", node.Name).State == status.Down })
		if !strings.Contains(d.Node("rancher", node.Name).Reason, reason) {
			t.Errorf("the status does not say %q:\n%s", reason, d.Must("status"))
		}
	}
	unused := func(node *standin.Node) {
		load.Advance(2) // past those in flight
		before := node.Served.Load()
		if load.Advance(20); node.Served.Load() != before {
			t.Errorf("%s is down, and still gets requests", node.Name)
		}
	}

	used(nodes[0])
	nodes[0].Failing.Store(true)
	down(nodes[0], "/ping gave 504")
	unused(nodes[0])
	nodes[0].Failing.Store(false)
	used(nodes[0])

	used(nodes[1])
	nodes[1].Refuse()
	down(nodes[1], "refused")
	unused(nodes[1])
	nodes[1].Serve(standin.Listen(t, nodes[1].Name))
	used(nodes[1])
	load.Stop()

	// With none left the client gets a 503, and the log says why, node by node.
	for _, node := range nodes {
		node.Failing.Store(true)
	}
	for _, node := range nodes {
		down(node, "/ping gave 504")
	}
	if _, err := standin.Ask(t.Context(), standin.Client(t, d.Addr("https"), ca.Pool()), "https://"+site, ""); err == nil || !strings.Contains(err.Error(), "gave 503") {
		t.Errorf("with no node up: %v", err)
	}
	for _, node := range nodes {
		testkit.Eventually(t, "the log to give the reason", func() bool { return strings.Contains(d.Log(), node.Name+": /ping gave 504") })
	}
}
