package handoff

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/drover-lb/drover/internal/control"
	"github.com/drover-lb/drover/internal/status"
)

// askTimeout keeps an old process that hangs from holding up the one in charge.
const askTimeout = 2 * time.Second

// Elders is the processes that upgrades have replaced and that still hold something. Each takes
// commands on a socket of its own in the state folder, which is this string.
type Elders string

// OwnSocket is where this process takes commands once it is one of them.
func (e Elders) OwnSocket() string {
	return filepath.Join(string(e), fmt.Sprintf("old-%d.sock", os.Getpid()))
}

// Each calls ask for every one but this process, and returns how many there are.
func (e Elders) Each(ask func(context.Context, *control.Client) error) (count int) {
	entries, _ := os.ReadDir(string(e))
	for _, entry := range entries {
		path := filepath.Join(string(e), entry.Name())
		if !strings.HasPrefix(entry.Name(), "old-") || !strings.HasSuffix(path, ".sock") || path == e.OwnSocket() {
			continue
		}
		ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
		err := ask(ctx, control.NewClient(path))
		cancel()
		if errors.Is(err, control.ErrNotRunning) {
			_ = os.Remove(path) // left by a crash
		} else {
			count++
		}
	}
	return count
}

// Statuses asks each what it holds.
func (e Elders) Statuses() (all []status.Status) {
	e.Each(func(ctx context.Context, c *control.Client) error {
		old, err := c.Status(ctx)
		if err == nil {
			all = append(all, old)
		}
		return err
	})
	return all
}

// Add puts what an old process holds into the status of the one in charge, so that a drain is over only when theirs is.
func Add(s, old *status.Status) {
	s.OldProcesses = append(s.OldProcesses, old.OldProcesses...)
	held := map[control.NodeRef]*status.Node{}
	for _, p := range old.Pools {
		for i, n := range p.Nodes {
			held[control.NodeRef{Pool: p.Name, Node: n.Address}] = &p.Nodes[i]
		}
	}
	for _, p := range s.Pools {
		for i, n := range p.Nodes {
			if there := held[control.NodeRef{Pool: p.Name, Node: n.Address}]; there != nil {
				addNode(&p.Nodes[i], there)
			}
		}
	}
}

// addNode counts tunnels only toward a drain: one that has just moved is in both statuses.
func addNode(n, old *status.Node) {
	n.Active += old.Active
	left := old.Active + old.OpenTunnels()
	if left == 0 || n.Drain == nil {
		return
	}
	n.Drain.Left += left
	n.Drain.Total = max(n.Drain.Total, n.Drain.Left)
	if n.State == status.Drained {
		n.State = status.Draining
	}
}
