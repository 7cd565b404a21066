package forward

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-lb/drover/proxy/internal/pool"
	"github.com/drover-lb/drover/proxy/internal/route"
)

// streamAfter is when a reply of unknown length begins to count as a stream, which a drain or a stop may end.
const streamAfter = time.Second

// streams is the replies that may never end. They cannot move at an upgrade, so
// an old process has to ask the one in charge which of them its table would keep.
type streams struct {
	mu       sync.Mutex
	open     map[*exchange]route.Claim
	disowned atomic.Pointer[map[route.Claim]bool] // nil while this process's own table decides
}

// watchStream tells the pool of a reply that may never end. One of known length is left to finish.
func (x *exchange) watchStream() {
	if x.streaming != nil || x.reply.Length >= 0 {
		return
	}
	x.streaming = after(streamAfter, x.settleStream)
}

func (x *exchange) settleStream() time.Duration {
	x.leasing.Lock()
	defer x.leasing.Unlock()
	x.job.Lease.Stream()
	s := &x.f.streams
	s.mu.Lock()
	s.open[x], x.listed = x.claim(), true
	s.mu.Unlock()
	if !x.Routed() {
		x.job.Lease.Evict(route.Sweep)
	}
	return 0
}

// changePool reports whether an attempt that is asked to end can stay by moving its lease, and sets that going. The caller holds mu.
func (x *exchange) changePool(why pool.Reason) bool {
	origin := x.origin()
	switch x.twin = x.f.table.Load().Twin(&origin, x.job.Lease.Endpoint(), why); {
	case x.twin == nil:
		return false
	case x.moving == nil:
		x.moving = after(0, x.moveLease)
	default:
		go x.moving.fire()
	}
	return true
}

// moveLease runs under an alarm, as the pool asks with the lease's lock held.
func (x *exchange) moveLease() time.Duration {
	x.mu.Lock()
	twin := x.twin
	x.twin = nil
	x.mu.Unlock()
	if twin == nil {
		return 0
	}
	x.leasing.Lock()
	defer x.leasing.Unlock()
	x.job.Lease.Move(twin)
	s := &x.f.streams
	s.mu.Lock()
	_, listed := s.open[x] // one that has just ended must not be listed again
	if listed {
		s.open[x] = x.claim()
	}
	s.mu.Unlock()
	if listed && !x.Routed() {
		x.job.Lease.Evict(route.Sweep)
	}
	return 0
}

func (x *exchange) endStream() {
	if x.streaming.stop(); x.listed {
		x.f.streams.mu.Lock()
		delete(x.f.streams.open, x)
		x.f.streams.mu.Unlock()
	}
}

func (x *exchange) claim() route.Claim { return route.ClaimOf(x.origin(), x.job.Lease.Endpoint()) }

// Routed implements pool.Holder. Only a stream is asked, and it tries no other node.
func (x *exchange) Routed() bool {
	claim := x.claim()
	if disowned := x.f.streams.disowned.Load(); disowned != nil {
		return !(*disowned)[claim]
	}
	return x.f.table.Load().Follow(&claim.Origin, x.job.Lease.Endpoint()) != nil
}

// Claims returns those of the open streams, each once.
func (f *Forwarder) Claims() []route.Claim {
	f.streams.mu.Lock()
	defer f.streams.mu.Unlock()
	distinct := map[route.Claim]bool{}
	for _, claim := range f.streams.open {
		distinct[claim] = true
	}
	return slices.Collect(maps.Keys(distinct))
}

// Disown makes these the only claims that are no longer routed, whatever this process's table says.
func (f *Forwarder) Disown(claims []route.Claim) {
	disowned := map[route.Claim]bool{}
	for _, claim := range claims {
		disowned[claim] = true
	}
	f.streams.disowned.Store(&disowned)
}
