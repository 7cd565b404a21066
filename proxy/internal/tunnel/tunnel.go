// Package tunnel joins two connections: a websocket, another upgrade, or an L4 connection.
//
// A Tunnel has no goroutine and no buffer. The poll loop calls it when either socket has
// news, and it moves what can be moved without waiting.
package tunnel

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-lb/drover/proxy/internal/metrics"
	"github.com/drover-lb/drover/proxy/internal/pool"
	"github.com/drover-lb/drover/proxy/internal/route"
	"github.com/drover-lb/drover/proxy/internal/sock"
)

// patience is how long a closing tunnel waits for a gap between frames, and then for its peers to close.
const patience = 2 * time.Second

// A Tunnel is two joined connections.
type Tunnel struct {
	set      *Set
	kind     pool.Kind
	origin   route.Origin
	endpoint *pool.Endpoint // nil for a relay, which has no lease
	opened   time.Time

	// The pool reaches these with the lease's lock held. Whoever holds mu may be waiting for that lock.
	asked atomic.Uint32             // 1 + the Reason given to End
	heard atomic.Int64              // when the node last sent bytes, since opened
	raw   atomic.Pointer[sock.Conn] // node.Raw

	mu           sync.Mutex
	lease        pool.Lease
	client, node side
	phase        phase
	reason       pool.Reason
	hasReason    bool
	paused       bool           // it is being offered to another process
	metrics      *metrics.Route // nil if no route leads here any more
	idle         time.Duration
	active       time.Duration // when bytes last moved, since opened
	timer        *time.Timer   // of the idle timeout, and then of each closing phase
	due          time.Duration // the end of the closing phase, since opened
}

// A side is one connection, and the direction that starts at it.
type side struct {
	sock.Stream
	cursor  Cursor
	bytes   int64 // passed on from it
	tied    bool  // it works only while this process lives
	bulk    bool  // it is sending enough to be worth a pipe
	ended   bool  // nothing more can be read from it
	failed  bool  // and that was an error
	stopped bool  // nothing more of its is passed on
	shut    bool  // nothing more will be written to it
	deaf    bool  // nothing more can be written to it
}

type phase uint8

const (
	open      phase = iota
	seeking         // passing bytes on only up to the next gap between frames
	lingering       // both directions are stopped or broken; reading on, so that no reset destroys what was sent
	closed
)

// Ready implements sock.Watcher.
func (t *Tunnel) Ready() {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.set.logs.Recover(func() { t.close(pool.Broken) })
	t.step()
}

// End implements pool.Holder.
func (t *Tunnel) End(why pool.Reason) {
	// A node that has vanished overrides a gentler reason, as no gap will come from it.
	if why == pool.Unreachable {
		t.asked.Store(1 + uint32(why))
	} else if !t.asked.CompareAndSwap(0, 1+uint32(why)) {
		return
	}
	go t.Ready()
}

// Silence implements pool.Holder.
func (t *Tunnel) Silence() time.Duration {
	if silence, known := t.raw.Load().Silence(); known {
		return silence
	}
	return time.Since(t.opened) - time.Duration(t.heard.Load())
}

// Answered implements pool.Holder.
func (t *Tunnel) Answered() bool { return true }

// Routed implements pool.Holder.
func (t *Tunnel) Routed() bool {
	return t.set.table.Load().Follow(&t.origin, t.lease.Endpoint()) != nil
}

func (t *Tunnel) step() {
	if t.phase == closed || t.paused {
		return
	}
	if asked := t.asked.Load(); asked != 0 && !t.changePool(asked) {
		t.beginClosing(pool.Reason(asked - 1))
	}
	t.pump(&t.client, &t.node)
	t.pump(&t.node, &t.client)
	// The second direction may have found that the node is broken, which the first must act on.
	if t.client.deaf && !t.node.stopped || t.node.deaf && !t.client.stopped {
		t.pump(&t.client, &t.node)
		t.pump(&t.node, &t.client)
	}

	switch {
	case t.client.over() && t.node.over():
		t.close(t.reason)
	case t.phase != lingering && t.client.stopped && t.node.stopped && (t.phase == seeking || t.client.flushed() && t.node.flushed()):
		t.enter(lingering)
	}
}

// changePool reports whether the tunnel, asked to end, could stay by moving its lease.
func (t *Tunnel) changePool(asked uint32) bool {
	if t.endpoint == nil || t.phase != open {
		return false
	}
	twin := t.set.table.Load().Twin(&t.origin, t.endpoint, pool.Reason(asked-1))
	if twin == nil || !t.asked.CompareAndSwap(asked, 0) {
		return false
	}
	t.lease.Move(twin)
	if t.endpoint = twin; !t.Routed() {
		t.lease.Evict(route.Sweep)
	}
	return true
}

func (s *side) flushed() bool { return s.deaf || !s.Raw.Backlog() }
func (s *side) over() bool    { return s.ended && (s.deaf || s.shut && s.flushed()) }

func (t *Tunnel) because(why pool.Reason) {
	if !t.hasReason {
		t.reason, t.hasReason = why, true
	}
}

func (t *Tunnel) beginClosing(why pool.Reason) {
	if t.phase == open {
		t.reason, t.hasReason = why, true
		t.enter(seeking)
	}
	if why == pool.Unreachable {
		t.node.deaf, t.node.ended = true, true
	}
}

// enter starts a closing phase, after which the tunnel is cut.
func (t *Tunnel) enter(p phase) {
	t.phase, t.due = p, time.Since(t.opened)+patience
	t.wakeIn(patience)
}

func (t *Tunnel) wakeIn(d time.Duration) {
	if t.timer == nil {
		t.timer = time.AfterFunc(d, t.expire)
	} else {
		t.timer.Reset(d)
	}
}

func (t *Tunnel) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.set.logs.Recover(func() { t.close(pool.Broken) })
	now := time.Since(t.opened)
	switch {
	case t.phase == closed:
	case t.paused:
		t.wakeIn(patience)
	case t.phase != open:
		if now >= t.due { // otherwise it is an earlier phase's timer, which fired as it was reset
			t.close(t.reason)
		}
	case now-t.active < t.idle:
		t.wakeIn(t.idle - (now - t.active))
	default:
		t.beginClosing(pool.Idle)
		t.step()
	}
}

// close drops both connections at once.
func (t *Tunnel) close(why pool.Reason) {
	if t.phase == closed {
		return
	}
	t.phase = closed
	if t.timer != nil {
		t.timer.Stop()
	}
	for _, s := range [...]*side{&t.client, &t.node} {
		s.Raw.Discard()
		_ = s.Raw.Close()
	}
	t.lease.Release(why)
	t.set.remove(t, why)
}
