package pool

import (
	"cmp"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/drover-lb/drover/internal/probe"
	"github.com/drover-lb/drover/internal/status"
)

// leaveOver is how long a node that leaves its pool takes to be emptied.
const leaveOver = 30 * time.Second

// A node is one address in one pool.
type node struct {
	pool     *pool
	addr     netip.AddrPort // with port 0 if its entry has none
	address  string
	drain    atomic.Pointer[window] // nil unless it is draining or drained
	leave    atomic.Pointer[window] // nil for a member
	failures [causes]atomic.Uint64

	listing
	fresh     bool        // it has been neither a member nor leaving yet
	endpoints []*Endpoint // by port
	monitors  map[string]*monitor
	history   []status.CheckResult
	heard     time.Time // the start of the latest check that it answered
	requests  uint64    // those that its present endpoints have not counted
}

func formatAddress(addr netip.AddrPort) string {
	if addr.Port() == 0 {
		return addr.Addr().String()
	}
	return addr.String()
}

// parseAddress reads an IP address with or without a port.
func parseAddress(s string) (netip.AddrPort, bool) {
	if addr, err := netip.ParseAddrPort(s); err == nil {
		return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()), true
	}
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		s = s[1 : len(s)-1]
	}
	addr, err := netip.ParseAddr(s)
	return netip.AddrPortFrom(addr.Unmap(), 0), err == nil
}

func (n *node) member() bool { return n.leave.Load() == nil }

func (n *node) join(as listing) {
	n.listing = as
	returned := n.leave.Swap(nil) != nil
	if returned {
		n.eachLease(func(l *Lease) { l.reprieve(byLeaving) })
	}
	if (returned || n.fresh) && n.pool.set.allChecked {
		n.pool.journal.node(n, levelNews, "node joined the pool")
	}
	n.fresh = false
}

// depart starts to empty a node that is no longer listed.
func (n *node) depart() {
	if !n.member() {
		return
	}
	w := newWindow(leaveOver)
	w.total = n.load()
	n.leave.Store(w)
	n.empty(byLeaving, w)
	n.letGo()
	if !n.fresh {
		n.pool.journal.node(n, levelNews, "node left the pool", "open", w.total)
	}
	n.fresh = false
}

// letGo stops checking a node that has left, once it is empty. Until then it may still vanish.
func (n *node) letGo() {
	if !n.member() && n.load() == 0 {
		n.arrange(nil)
	}
}

// empty schedules the end of all that the node holds.
func (n *node) empty(by motive, w *window) {
	for _, e := range n.endpoints {
		e.epoch.Add(1)
	}
	spread(n.endpoints, by, w, func(l *Lease) bool {
		if l.class == request {
			l.schedule(by, w.end.Add(requestGrace))
		}
		return l.class != request
	})
}

// arrange puts exactly these ports in use, under their checks, and returns their endpoints.
func (n *node) arrange(ports []probe.Port) []*Endpoint {
	monitors := map[string]*monitor{}
	var used []*Endpoint
	for i := range ports {
		e := n.endpoint(ports[i].Number)
		e.layout = &ports[i]
		var gates []*monitor
		for _, check := range ports[i].Checks {
			id := check.ID()
			m := cmp.Or(monitors[id], n.monitors[id])
			if m == nil {
				m = newMonitor(n, id, check)
			}
			monitors[id] = m
			gates = append(gates, m)
		}
		e.gates.Store(&gates)
		e.judge()
		used = append(used, e)
	}
	for _, e := range n.endpoints {
		if e.layout != nil && !slices.Contains(used, e) {
			e.disuse()
		}
	}
	n.keepMonitors(monitors)
	return used
}

func (n *node) keepMonitors(keep map[string]*monitor) {
	for id, m := range n.monitors {
		if keep[id] != m {
			m.stop()
		}
	}
	n.monitors = keep
}

// endpoint returns the node's endpoint for that port. A new one is not in use.
func (n *node) endpoint(port uint16) *Endpoint {
	i, found := slices.BinarySearchFunc(n.endpoints, port, func(e *Endpoint, port uint16) int { return cmp.Compare(e.addr.Port(), port) })
	if !found {
		e := &Endpoint{node: n, addr: netip.AddrPortFrom(n.addr.Addr(), port), since: time.Now()}
		e.restore()
		n.endpoints = slices.Insert(n.endpoints, i, e)
	}
	return n.endpoints[i]
}

// pruneEndpoints waits a tick, for requests that read a view just before it was replaced.
func (n *node) pruneEndpoints(now time.Time) {
	n.endpoints = slices.DeleteFunc(n.endpoints, func(e *Endpoint) bool {
		gone := e.layout == nil && e.load.Load() == 0 && now.Sub(e.since) >= tick
		if gone {
			n.requests += e.tally().requests
		}
		return gone
	})
}

func (n *node) load() int {
	total := 0
	for _, e := range n.endpoints {
		total += int(e.load.Load())
	}
	return total
}

func (n *node) eachLease(f func(*Lease)) {
	for _, e := range n.endpoints {
		e.eachLease(f)
	}
}
