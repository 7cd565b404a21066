package pool

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	// requestGrace is how long a plain request may outlast a drain.
	requestGrace = 3 * time.Second
	// streamGrace spares replies that are chunked but short, and so look like streams for a moment.
	streamGrace = time.Second
)

// A motive is one cause to end a lease. Several may apply at once, and each may be taken back.
type motive uint8

const (
	byDrain motive = iota
	byLeaving
	byEviction
	byRebalance
	byStop
	motives
)

func (m motive) reason() Reason {
	return [motives]Reason{Drained, Drained, Reloaded, Rebalanced, Stopped}[m]
}

// An ending is when a lease is due to end. It has its own pointer to the lease's shard,
// because its timer may fire after the lease has been released and used again.
type ending struct {
	shard *shard
	lease *Lease // nil once cancelled
	due   [motives]time.Time
	timer *time.Timer
}

// due, schedule, reprieve, enrol and end need the lease's lock.

func (l *Lease) due(by motive) time.Time {
	if l.ending == nil {
		return time.Time{}
	}
	return l.ending.due[by]
}

func (l *Lease) schedule(by motive, at time.Time) {
	if l.ending == nil {
		l.ending = &ending{shard: &l.endpoint.shards[l.shard], lease: l}
	}
	l.ending.due[by] = at
	l.ending.arm()
}

func (l *Lease) reprieve(by motive) {
	if !l.due(by).IsZero() {
		l.schedule(by, time.Time{})
	}
}

// enrol takes a lease that is new, or of a new class, into the schedules in progress.
// A schedule is stored before the shards are walked, so a lease cannot miss both.
func (l *Lease) enrol() {
	n := l.endpoint.node
	if w := n.drain.Load(); w != nil {
		l.schedule(byDrain, w.slot(l.class))
	}
	if w := n.leave.Load(); w != nil {
		l.schedule(byLeaving, w.slot(l.class))
	}
	if l.class != request {
		if w := n.pool.set.stop.Load(); w != nil {
			l.schedule(byStop, w.slot(l.class))
		}
	}
}

func (l *Lease) end(why Reason) {
	l.ended = true
	l.holder.End(why)
}

func (e *ending) next() (by motive, at time.Time) {
	for m, due := range e.due {
		if !due.IsZero() && (at.IsZero() || due.Before(at)) {
			by, at = motive(m), due
		}
	}
	return by, at
}

func (e *ending) arm() {
	switch _, at := e.next(); {
	case at.IsZero():
		e.cancel()
	case e.timer == nil:
		e.timer = time.AfterFunc(time.Until(at), e.fire)
	default:
		e.timer.Reset(time.Until(at))
	}
}

func (e *ending) cancel() {
	e.timer.Stop()
	e.lease.ending, e.lease = nil, nil
}

func (e *ending) fire() {
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	l := e.lease
	if l == nil {
		return
	}
	if by, at := e.next(); !at.After(time.Now()) {
		e.due[by] = time.Time{}
		// Read first, as the answer changes the routes before it clears this.
		awaited := l.endpoint.node.pool.listAwaited.Load()
		switch {
		case by == byLeaving && l.endpoint.node.pool.set.swapping.Load():
			e.due[by] = time.Now().Add(time.Millisecond) // the new routes may lead to its address through another pool
		case by == byEviction && l.holder.Routed():
		case by == byEviction && awaited:
			e.due[by] = at.Add(firstListWait) // the route's NodePort may turn out to be this one
		default:
			l.end(by.reason())
			if l.class == request {
				e.due[by] = time.Now().Add(tick) // one that is connecting takes no notice
			}
		}
	}
	e.arm()
}

// A window is the time over which some leases are ended.
type window struct {
	start, end time.Time
	total      int           // what the node held at the start
	late       atomic.Uint64 // counts those that joined after the start
}

func newWindow(over time.Duration) *window {
	now := time.Now()
	return &window{start: now, end: now.Add(over)}
}

// slot finds a time for a latecomer, in what is left of the window.
func (w *window) slot(c class) time.Time {
	now := time.Now()
	switch c {
	case request:
		return later(now, w.end).Add(requestGrace)
	case stream:
		return later(now.Add(streamGrace), scatter(now, w.end, w.late.Add(1)))
	default:
		return scatter(now, w.end, w.late.Add(1))
	}
}

// scatter gives the nth of a series of times that is even however soon it stops:
// the multiples of the golden ratio, modulo one.
func scatter(from, to time.Time, n uint64) time.Time {
	fraction := float64(n*0x9E3779B97F4A7C15) / (1 << 64)
	return from.Add(time.Duration(fraction * float64(max(to.Sub(from), 0))))
}

func later(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}

// spread ends the leases that pick chooses, at equal steps across what is left of w.
// The first tunnel goes at once. Streams go last, as most end by themselves before that.
func spread(endpoints []*Endpoint, by motive, w *window, pick func(*Lease) bool) {
	var tunnels, streams []*ending
	for _, e := range endpoints {
		e.eachLease(func(l *Lease) {
			if !pick(l) {
				return
			}
			// For now, any time that is not too early: the ending is a handle that outlives the lock.
			l.schedule(by, later(w.end, time.Now()).Add(time.Minute))
			if l.class == tunnel {
				tunnels = append(tunnels, l.ending)
			} else {
				streams = append(streams, l.ending)
			}
		})
	}
	// Shuffled, so that each port and node loses its tunnels at an even rate too.
	rand.Shuffle(len(tunnels), func(i, j int) { tunnels[i], tunnels[j] = tunnels[j], tunnels[i] })
	now := time.Now()
	step := float64(max(w.end.Sub(now), 0)) / float64(len(tunnels)+len(streams))
	for i, e := range append(tunnels, streams...) {
		at := now.Add(time.Duration(step * float64(i)))
		if i >= len(tunnels) {
			at = later(at, now.Add(streamGrace))
		}
		e.shard.mu.Lock()
		if e.lease != nil {
			e.lease.schedule(by, at)
		}
		e.shard.mu.Unlock()
	}
}
