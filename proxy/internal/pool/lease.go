package pool

import (
	"math/rand/v2"
	"net/netip"
	"time"
)

// A Holder is the request or tunnel that has a Lease. Its methods are called with the lease's
// lock held, so never after Release has returned. They must not block or use the lease.
type Holder interface {
	// End asks it to finish, and release the lease. It may be called again.
	End(Reason)
	// Silence is the time since anything, even an ACK, came from the node.
	Silence() time.Duration
	// Answered reports whether the node's reply has begun, so that no other node could take over.
	Answered() bool
	// Routed reports whether the table still leads here. It may call Target.Leads.
	Routed() bool
}

// A Lease is one request's or tunnel's hold on an Endpoint. It lives inside its Holder, is used
// by one goroutine at a time, and must not be copied. Its zero value is free.
type Lease struct {
	prev, next *Lease
	endpoint   *Endpoint
	holder     Holder
	ending     *ending // nil unless its end is scheduled
	path       string
	bucket     uint16 // of its client under client_ip, plus one; 0 if unknown
	shard      uint8
	class      class
	kind       Kind
	lasting    bool // the rebalancer has seen it before
	ended      bool // its Holder has been told to End
}

type class uint8

const (
	request class = iota
	stream
	tunnel
)

// Endpoint returns what l holds, or nil if it is free.
func (l *Lease) Endpoint() *Endpoint { return l.endpoint }

func (l *Lease) lock() *shard {
	s := &l.endpoint.shards[l.shard]
	s.mu.Lock()
	return s
}

// enter adds l to e, and adds requests to e's count.
func (l *Lease) enter(e *Endpoint, h Holder, requests uint64) {
	l.endpoint, l.holder, l.shard = e, h, uint8(rand.Uint32()%shards)
	e.load.Add(1)
	s := l.lock()
	s.requests += requests
	s.link(l)
	l.enrol()
	s.mu.Unlock()
}

// Stream says that the reply is still streaming. From now on it is ended like a tunnel.
func (l *Lease) Stream() {
	if l.endpoint == nil || l.class != request {
		return
	}
	s := l.lock()
	l.class = stream
	l.enrol()
	s.mu.Unlock()
}

// Tunnel moves the hold to a free lease, as a tunnel, and frees l. The two may be the same.
// The path is that of an upgrade's request, decoded and clean.
func (l *Lease) Tunnel(to *Lease, h Holder, kind Kind, path string) {
	if l.endpoint == nil {
		return
	}
	s := l.lock()
	moved := Lease{endpoint: l.endpoint, holder: h, path: path, bucket: l.bucket, shard: l.shard, class: tunnel, kind: kind}
	s.unlink(l)
	*to = moved
	s.link(to)
	to.enrol()
	s.mu.Unlock()
}

// Move makes l hold another endpoint with the same address, and leaves behind any end that was due.
func (l *Lease) Move(to *Endpoint) {
	kept, h := Lease{path: l.path, bucket: l.bucket, class: l.class, kind: l.kind}, l.holder
	l.Release(Moved)
	*l = kept
	l.enter(to, h, 0)
}

// From names the client of an adopted tunnel. Without it, a client_ip pool cannot rebalance it.
func (l *Lease) From(client netip.Addr) {
	if l.endpoint == nil {
		return
	}
	s := l.lock()
	l.bucket = bucketOf(client) + 1
	s.mu.Unlock()
}

// Evict is Sweep for this lease alone: it ends within that time, unless it is Routed again by then.
func (l *Lease) Evict(over time.Duration) {
	if l.endpoint == nil {
		return
	}
	s := l.lock()
	if l.due(byEviction).IsZero() {
		now := time.Now()
		l.schedule(byEviction, scatter(now, now.Add(over), l.endpoint.node.pool.set.evicted.Add(1)))
	}
	s.mu.Unlock()
}

// Release frees l, if it is not free. A tunnel is counted as closed for that reason, unless it is Moved.
func (l *Lease) Release(why Reason) {
	e := l.endpoint
	if e == nil {
		return
	}
	if l.class == tunnel && why < Moved {
		e.node.pool.closed[why].Add(1)
	}
	s := l.lock()
	s.unlink(l)
	s.mu.Unlock()
	e.load.Add(-1)
}

func (s *shard) link(l *Lease) {
	if l.prev = s.last; l.prev != nil {
		l.prev.next = l
	} else {
		s.first = l
	}
	s.last = l
	s.count(l, 1)
}

// unlink leaves l free.
func (s *shard) unlink(l *Lease) {
	if l.prev != nil {
		l.prev.next = l.next
	} else {
		s.first = l.next
	}
	if l.next != nil {
		l.next.prev = l.prev
	} else {
		s.last = l.prev
	}
	s.count(l, -1)
	if l.ending != nil {
		l.ending.cancel()
	}
	*l = Lease{}
}

func (s *shard) count(l *Lease, n int32) {
	if l.class == tunnel {
		s.tunnels[l.kind] += n
	} else {
		s.active += n
	}
}

// A Kind is what a tunnel carries.
type Kind uint8

// The kinds of tunnel.
const (
	Websocket Kind = iota
	Upgrade
	TCP
	kinds
)

// String gives the metric label.
func (k Kind) String() string { return label(int(k), "websocket", "upgrade", "tcp") }

// A Reason is why a lease ends.
type Reason uint8

// The reasons for an end.
const (
	ClientClosed Reason = iota
	NodeClosed
	Broken
	Idle
	Drained
	Rebalanced
	Unreachable
	Reloaded
	Stopped
	Moved // to another process or pool, where it goes on
)

// String gives the metric label.
func (r Reason) String() string {
	return label(int(r), "client_closed", "node_closed", "broken", "idle", "drained", "rebalanced", "unreachable", "reloaded", "stopped", "moved")
}
