package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drover-lb/drover/internal/state"
	"github.com/drover-lb/drover/internal/textfile"
)

const (
	drainsFile    = "drains.json"
	drainsVersion = 1
)

// A drain is an operator's order. It keeps the node as it was named, so a drain by name
// follows the name to a new address, and spares another node that gets the old one.
type drain struct {
	Pool    string    `json:"pool"`
	Node    string    `json:"node"`
	Started time.Time `json:"started"`
	Ends    time.Time `json:"ends"`

	// What a name stood for at the time, in case another source comes to list that node.
	Addresses  []string `json:"addresses,omitempty"`
	Discovered bool     `json:"discovered,omitempty"`
}

type savedDrains struct {
	Version int     `json:"version"`
	Drains  []drain `json:"drains"`
}

// cleanNode gives one spelling to each way of naming a node.
func cleanNode(s string) string {
	s = strings.TrimSpace(s)
	if addr, ok := parseAddress(s); ok {
		return formatAddress(addr)
	}
	return strings.TrimSuffix(strings.ToLower(s), ".")
}

// is reports whether a clean spelling names n. Without a port, it names the node on any port.
func (n *node) is(clean string) bool {
	if addr, ok := parseAddress(clean); ok {
		return addr.Addr() == n.addr.Addr() && (addr.Port() == 0 || addr.Port() == n.addr.Port())
	}
	name := cleanNode(n.Name)
	return name != "" && (clean == name || clean == name+":"+strconv.Itoa(int(n.addr.Port())))
}

// covers takes a new name from the same source for another node, and one from elsewhere for the
// same node: a member that discovery drops is often a seed too.
func (d drain) covers(n *node) bool {
	relisted := (n.Name == "" || n.Discovered != d.Discovered) && slices.Contains(d.Addresses, n.address)
	return d.Pool == n.pool.name && (n.is(d.Node) || relisted)
}

// Drain sends no more traffic to a node, and ends what it holds evenly over that time.
// With no pool given, it does so in every pool that has the node. It outlasts a restart.
func (s *Set) Drain(pool, node string, over time.Duration, force bool) ([]Place, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node = cleanNode(node)
	nodes := s.match(pool, node)
	if len(nodes) == 0 {
		return nil, s.noSuchNode(pool, node)
	}
	if !force {
		if err := lastLive(nodes); err != nil {
			return nil, err
		}
	}
	now := time.Now()
	drains := slices.Clone(s.drains)
	for _, p := range s.pools {
		order := drain{Pool: p.name, Node: node, Started: now, Ends: now.Add(over)}
		for _, n := range nodes {
			if n.pool == p {
				order.Addresses, order.Discovered = append(order.Addresses, n.address), n.Discovered
			}
		}
		if len(order.Addresses) > 0 {
			drains = slices.DeleteFunc(drains, func(d drain) bool { return d.Pool == p.name && d.Node == node })
			drains = append(drains, order)
		}
	}
	return places(nodes), s.setDrains(drains)
}

// Undrain takes a drain back. The node gets traffic again if it is up, and keeps what it still holds.
func (s *Set) Undrain(pool, node string) ([]Place, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node = cleanNode(node)
	nodes := s.match(pool, node)
	undrained := places(nodes)
	var drains []drain
	for _, d := range s.drains {
		switch {
		case d.Node == node && (pool == "" || pool == d.Pool):
			if !slices.ContainsFunc(nodes, d.covers) {
				undrained = append(undrained, Place{Pool: d.Pool, Node: d.Node}) // no node has that name any more
			}
		case slices.ContainsFunc(nodes, d.covers):
			// The same order may cover other nodes, which stay drained.
			for _, other := range s.find(d.Pool).nodes {
				if d.covers(other) && !slices.Contains(nodes, other) {
					drains = append(drains, drain{Pool: d.Pool, Node: other.address, Started: d.Started, Ends: d.Ends})
				}
			}
		default:
			drains = append(drains, d)
		}
	}
	if len(undrained) == 0 {
		return nil, s.noSuchNode(pool, node)
	}
	return undrained, s.setDrains(drains)
}

func (s *Set) match(pool, clean string) []*node {
	var nodes []*node
	for _, p := range s.pools {
		for _, n := range p.nodes {
			if (pool == "" || pool == p.name) && n.is(clean) {
				nodes = append(nodes, n)
			}
		}
	}
	return nodes
}

func places(nodes []*node) []Place {
	var all []Place
	for _, n := range nodes {
		all = append(all, Place{Pool: n.pool.name, Node: n.address})
	}
	return all
}

func (s *Set) noSuchNode(pool, node string) error {
	var pools, nodes []string
	for _, p := range s.pools {
		pools = append(pools, p.name)
		for _, n := range p.nodes {
			if (pool == "" || pool == p.name) && !slices.Contains(nodes, n.address) && len(nodes) <= listed {
				nodes = append(nodes, n.address)
			}
		}
	}
	switch {
	case pool == "":
		return fmt.Errorf("no pool has a node %q\n  fix: %s", node, oneOf(nodes))
	case !slices.Contains(pools, pool):
		return fmt.Errorf("there is no pool %q\n  fix: %s", pool, oneOf(pools))
	default:
		return fmt.Errorf("pool %q has no node %q\n  fix: %s", pool, node, oneOf(nodes))
	}
}

// listed is how many choices an error offers.
const listed = 10

func oneOf(choices []string) string {
	if len(choices) == 0 || len(choices) > listed {
		return "use a name or an address that drover status shows"
	}
	return "use one of: " + strings.Join(choices, ", ")
}

// lastLive refuses to drain nodes if some route would then have no live node.
func lastLive(nodes []*node) error {
	for _, n := range nodes {
		for _, g := range n.pool.groups {
			var last *Endpoint
			others := false
			for _, e := range g.members {
				if e.health == up && e.open() && slices.Contains(nodes, e.node) {
					last = e
				} else if e.health == up && e.open() {
					others = true
				}
			}
			if last != nil && !others {
				return fmt.Errorf("%s is the last live node of pool %q on port %d, so its clients would have nowhere to go\n"+
					"  fix: bring another node back first, or drain it anyway with --force", last.node.address, n.pool.name, last.addr.Port())
			}
		}
	}
	return nil
}

// setDrains saves the orders and then carries them out. If they cannot be saved, nothing changes.
func (s *Set) setDrains(drains []drain) error {
	if !s.retired {
		data, err := json.MarshalIndent(savedDrains{Version: drainsVersion, Drains: drains}, "", "  ")
		if err == nil {
			err = state.WriteFile(filepath.Join(s.stateDir, drainsFile), append(data, '\n'))
		}
		if err != nil {
			return fmt.Errorf("cannot save the list of drained nodes, so nothing has changed: %w\n  fix: make room in state_dir, and let drover write to it", err)
		}
	}
	s.drains = drains
	for _, p := range s.pools {
		for _, n := range p.nodes {
			n.applyDrains()
		}
		p.publish()
	}
	return nil
}

// applyDrains starts, changes or ends the node's drain, by the latest order that covers it.
func (n *node) applyDrains() {
	old := n.drain.Load()
	for _, d := range slices.Backward(n.pool.set.drains) {
		if !d.covers(n) {
			continue
		}
		if old == nil || !old.start.Equal(d.Started) || !old.end.Equal(d.Ends) {
			w := &window{start: d.Started, end: d.Ends, total: n.load()}
			n.drain.Store(w)
			n.empty(byDrain, w)
			n.pool.journal.node(n, levelNews, "node is draining", "open", w.total, "over", max(0, time.Until(w.end).Round(time.Second/10)))
		}
		return
	}
	if old != nil {
		n.drain.Store(nil)
		n.eachLease(func(l *Lease) { l.reprieve(byDrain) })
		n.pool.journal.node(n, levelNews, "node is no longer drained")
	}
}

// loadDrains only warns of a file that it cannot use: refusing to start would take every site down.
func (s *Set) loadDrains() {
	path := filepath.Join(s.stateDir, drainsFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var saved savedDrains
	if err == nil {
		err = json.Unmarshal(textfile.Decode(data), &saved)
	}
	if err == nil && saved.Version != drainsVersion {
		err = fmt.Errorf("it has version %d, and this drover reads version %d", saved.Version, drainsVersion)
	}
	if err != nil {
		s.log.Error("cannot read the list of drained nodes, so no node is drained", "file", path, "reason", err, "fix", "run drover drain again")
		return
	}
	for _, d := range saved.Drains {
		d.Node = cleanNode(d.Node)
		s.drains = append(s.drains, d)
	}
}
