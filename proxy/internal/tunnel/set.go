package tunnel

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-lb/drover/proxy/internal/logs"
	"github.com/drover-lb/drover/proxy/internal/pool"
	"github.com/drover-lb/drover/proxy/internal/route"
	"github.com/drover-lb/drover/proxy/internal/sock"
)

// A Set is all the tunnels of a process.
type Set struct {
	table   *route.Live
	logs    *logs.Logs
	buffers sync.Pool
	logging sync.WaitGroup

	mu      sync.Mutex
	tunnels map[*Tunnel]struct{}
	relays  map[*Tunnel]bool // true for the one that stands for its tunnel, which may have two
	closed  bool
}

// NewSet returns an empty Set.
func NewSet(table *route.Live, l *logs.Logs) *Set {
	return &Set{table: table, logs: l, tunnels: map[*Tunnel]struct{}{}, relays: map[*Tunnel]bool{}}
}

// An End is one of the two connections of a new tunnel.
type End struct {
	sock.Stream
	Early []byte // read from it already, and not passed on yet
	Tied  bool   // a goroutine of this process is behind it
}

// Open joins two connections. It owns them from now on, and takes over lease.
func (s *Set) Open(kind pool.Kind, origin route.Origin, r *route.Route, lease *pool.Lease, client, node End) {
	// The strings are cut from a request's head, which is large and holds tokens.
	origin.Name, origin.Path = strings.Clone(origin.Name), strings.Clone(origin.Path)
	t := &Tunnel{set: s, kind: kind, origin: origin, endpoint: lease.Endpoint(), opened: time.Now(), metrics: r.Metrics, idle: r.Timeouts.Idle}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.join(side{Stream: client.Stream, tied: client.Tied}, side{Stream: node.Stream})
	lease.Tunnel(&t.lease, t, kind, route.Clean(origin.Path))
	if len(client.Early) > 0 {
		t.count(&t.client, t.pass(&t.client, &t.node, client.Early))
	}
	if len(node.Early) > 0 {
		t.count(&t.node, t.pass(&t.node, &t.client, node.Early))
	}
	s.start(t)
}

func (t *Tunnel) join(client, node side) {
	t.client, t.node = client, node
	t.raw.Store(node.Raw)
	client.Raw.Unblock()
	node.Raw.Unblock()
}

// start sets going a tunnel whose lock the caller holds.
func (s *Set) start(t *Tunnel) {
	s.mu.Lock()
	refused := s.closed
	if t.endpoint != nil {
		s.tunnels[t] = struct{}{}
	}
	s.mu.Unlock()
	if refused {
		t.close(pool.Stopped)
		return
	}
	// Its lease is registered by now, so a reload either sweeps it or has already swapped the table.
	if t.endpoint != nil && !t.Routed() {
		t.lease.Evict(route.Sweep)
	}
	if t.idle > 0 {
		t.wakeIn(t.idle)
	}
	t.client.Raw.Watch(t)
	t.node.Raw.Watch(t)
	t.step()
}

func (s *Set) remove(t *Tunnel, why pool.Reason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tunnels, t)
	delete(s.relays, t)
	if t.endpoint == nil || why == pool.Moved || !s.logs.Accessing() {
		return
	}
	entry := &logs.Entry{
		Kind: t.kind.String(), Client: t.origin.Client, Listener: t.origin.Listener, Host: t.origin.Name, Target: t.origin.Path,
		Pool: t.endpoint.Place().Pool, Node: t.endpoint.Addr(), In: t.client.bytes, Out: t.node.bytes,
		Took: time.Since(t.opened), End: why.String(),
	}
	if s.closed {
		s.logs.Access(entry)
	} else {
		s.logging.Go(func() { s.logs.Access(entry) }) // a slow log must not hold up the poll loop
	}
}

func (s *Set) buffer() *[bufferSize]byte {
	if buf, ok := s.buffers.Get().(*[bufferSize]byte); ok {
		return buf
	}
	return new([bufferSize]byte)
}

// Len counts the tunnels that this process runs, and those that have moved on but still pass through it.
func (s *Set) Len() (own, relayed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, counts := range s.relays {
		if counts {
			relayed++
		}
	}
	return len(s.tunnels), relayed
}

// Empty reports whether this process could exit without cutting a tunnel.
func (s *Set) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.tunnels)+len(s.relays) == 0
}

// Close cuts every tunnel, and any that is opened later.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	all := slices.AppendSeq(slices.Collect(maps.Keys(s.tunnels)), maps.Keys(s.relays))
	s.mu.Unlock()
	for _, t := range all {
		t.mu.Lock()
		t.close(pool.Stopped)
		t.mu.Unlock()
	}
	s.logging.Wait()
}
