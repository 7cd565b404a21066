// Package pool keeps the nodes of every pool: who they are, whether they are up, which one
// gets the next request, and what each of them holds.
//
// A Set's one lock guards all that changes rarely. Requests never take it. They read an
// immutable view of the usable nodes, and enter their Lease in one of an Endpoint's shards.
// The Set's lock may be held while a shard's is taken, and never the other way round.
package pool

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/internal/discover"
	"github.com/drover-lb/drover/internal/probe"
)

// tick is how often a Set does its chores.
const tick = time.Second

// Options are the parts of a Set that no reload changes.
type Options struct {
	StateDir string
	Log      *slog.Logger
	Inherit  []byte // an older process's Snapshot, or nil
}

// A Set is all the pools of one process. Its methods may run concurrently.
type Set struct {
	stateDir string
	log      *slog.Logger
	world    world
	started  time.Time
	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	checked  chan struct{}
	stop     atomic.Pointer[window] // set by EndAll
	swapping atomic.Bool            // a plan is in force, and its routes are not yet
	evicted  atomic.Uint64          // counts calls of Evict, to spread them

	mu         sync.Mutex
	pools      []*pool // in the file's order, then those that are gone but not empty yet
	drains     []drain
	inherited  map[string]*poolSnapshot // until the first checks are done
	committed  bool
	allChecked bool
	retired    bool
	starved    time.Time // when a shortage was last logged
}

// A world is what a Set asks of the network. Tests of schedules bring their own.
type world struct {
	probe  func(*probe.Check, context.Context) probe.Result
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	watch  func(pool string, d config.Discover, out config.Outbound) (watcher, error)
}

// NewSet returns a Set with no pools. Close must follow.
func NewSet(o Options) (*Set, error) {
	if o.Log == nil {
		o.Log = slog.Default()
	}
	return newSet(o, world{
		probe:  (*probe.Check).Run,
		lookup: net.DefaultResolver.LookupNetIP,
		watch: func(pool string, d config.Discover, out config.Outbound) (watcher, error) {
			return discover.New(pool, d, out, o.StateDir, o.Log)
		},
	})
}

func newSet(o Options, w world) (*Set, error) {
	s := &Set{stateDir: o.StateDir, log: o.Log, world: w, started: time.Now(), checked: make(chan struct{})}
	if err := s.inherit(o.Inherit); err != nil {
		return nil, err
	}
	s.loadDrains()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.workers.Go(s.keepHouse)
	return s, nil
}

// Checked is closed once every node of the first plan has a first result.
func (s *Set) Checked() <-chan struct{} { return s.checked }

func (s *Set) noteChecked() {
	if s.allChecked || !s.committed || slices.ContainsFunc(s.pools, (*pool).undecided) {
		return
	}
	s.allChecked, s.inherited = true, nil
	close(s.checked)
}

// Retire stops discovery, rebalancing and writing to the state folder, all of which now
// belong to the process that has replaced this one.
func (s *Set) Retire() {
	s.mu.Lock()
	s.retired = true
	var stopping []*discovery
	for _, p := range s.pools {
		if p.discovery != nil {
			p.discovery.cancel()
			stopping = append(stopping, p.discovery)
		}
	}
	s.mu.Unlock()
	for _, d := range stopping {
		d.running.Wait()
	}
}

// Close stops all checks and look-ups, and waits for them. Leases may still be released.
func (s *Set) Close() {
	s.mu.Lock()
	s.cancel()
	for _, p := range s.pools {
		for _, n := range p.nodes {
			n.keepMonitors(nil)
		}
	}
	s.mu.Unlock()
	s.workers.Wait()
}

func (s *Set) closed() bool { return s.ctx.Err() != nil }

func (s *Set) keepHouse() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
			s.chores()
		}
	}
}

func (s *Set) chores() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed() {
		return
	}
	now := time.Now()
	for _, p := range s.pools {
		p.prune(now)
		p.warm(now)
		p.journal.flush(now)
		if p.discovery != nil && p.discovery.giveUp(now) {
			p.reconcile()
		}
		if !s.retired && s.stop.Load() == nil {
			p.rebalance(now)
		}
	}
	s.pools = slices.DeleteFunc(s.pools, func(p *pool) bool { return p.layout == nil && len(p.nodes) == 0 })
}

// find returns the pool of that name, or nil.
func (s *Set) find(name string) *pool {
	for _, p := range s.pools {
		if p.name == name {
			return p
		}
	}
	return nil
}

// pool returns the pool of that name. A new one has no layout, like one that is gone.
func (s *Set) pool(name string) *pool {
	p := s.find(name)
	if p == nil {
		p = newPool(s, name)
		s.pools = append(s.pools, p)
	}
	return p
}

// Sweep ends, evenly over that time, the tunnels and streams whose Holder is no longer Routed.
func (s *Set) Sweep(over time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spread(s.endpoints(), byEviction, newWindow(over), func(l *Lease) bool {
		switch {
		case l.class == request:
			return false
		case l.holder.Routed():
			l.reprieve(byEviction)
			return false
		case !l.due(byEviction).IsZero():
			return false // or frequent reloads would put it off for ever
		case !l.due(byLeaving).IsZero():
			// A second schedule would bunch the closes. This one holds if the node comes back.
			l.schedule(byEviction, l.due(byLeaving))
			return false
		default:
			return true
		}
	})
}

// EndAll ends all tunnels and streams evenly over that time, those that open later too.
// A second call can only bring the end nearer.
func (s *Set) EndAll(over time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := newWindow(over)
	if old := s.stop.Load(); old != nil && old.end.Before(w.end) {
		return
	}
	s.stop.Store(w)
	spread(s.endpoints(), byStop, w, func(l *Lease) bool { return l.class != request })
}

func (s *Set) endpoints() []*Endpoint {
	var all []*Endpoint
	for _, p := range s.pools {
		for _, n := range p.nodes {
			all = append(all, n.endpoints...)
		}
	}
	return all
}

// Adopt makes l the lease of a tunnel that an older process opened.
// A pool or node that this process does not have is taken as one that is leaving.
func (s *Set) Adopt(l *Lease, h Holder, at Place, kind Kind, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pool(at.Pool)
	p.rest()
	addr, _ := parseAddress(at.Node)
	n := p.byAddr[addr]
	if n == nil {
		n = p.add(addr)
		n.depart()
		n.applyDrains()
	}
	*l = Lease{class: tunnel, kind: kind, path: path}
	l.enter(n.endpoint(at.Port), h, 0)
}
