// Package sock is sockets on drover's own edge-triggered poll sets.
//
// Package net has to try a read to learn that there is nothing to read, and needs a goroutine
// for each socket that it watches. A Conn knows from its events whether a read is worthwhile,
// and can report to a Watcher, so an idle tunnel needs no goroutine and a busy one half the
// system calls. The poll sets themselves wait in Go's own poller, and so hold no thread.
package sock

import (
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// batch is how many events one round of a loop takes.
const batch = 256

// A Watcher is told of a Conn's events. Ready runs on a poll loop, so it must not block.
// It may run once more after the Watcher has been replaced or the Conn closed.
type Watcher interface {
	Ready()
}

// A Poller is one poll loop for each processor.
type Poller struct {
	loops   []*loop
	turn    atomic.Uint32
	pipes   pipes
	running sync.WaitGroup
}

// NewPoller starts the loops. Close ends them.
func NewPoller() (*Poller, error) {
	p := new(Poller)
	for range runtime.GOMAXPROCS(0) {
		l, raw, err := newLoop(p)
		if err != nil {
			p.Close()
			return nil, fmt.Errorf("cannot make a poll set: %w", err)
		}
		p.loops = append(p.loops, l)
		p.running.Go(func() { _ = raw.Read(l.run) })
	}
	return p, nil
}

// Close closes every Conn, tells their Watchers, and ends the loops.
func (p *Poller) Close() {
	for _, l := range p.loops {
		l.close()
	}
	p.running.Wait()
	p.pipes.closeFree()
}

// Adopt makes a Conn of a stream socket that is already non-blocking. It owns fd even if it fails.
func (p *Poller) Adopt(fd int) (*Conn, error) {
	return p.loops[p.turn.Add(1)%uint32(len(p.loops))].add(fd)
}

// An event is what the kernel reported about one descriptor.
type event struct {
	fd    int32
	flags uint32
}

type loop struct {
	poller *Poller
	fd     int
	file   *os.File // fd, as Go's poller knows it

	// mu is held from a poll until its descriptors are looked up, and across every change
	// to the set. So an event never reaches a later Conn with the same number.
	mu    sync.Mutex
	conns map[int32]*Conn // nil once closed

	kernel   kernelEvents
	events   []event
	watchers []Watcher
}

func newLoop(p *Poller) (*loop, syscall.RawConn, error) {
	fd, err := pollCreate()
	if err != nil {
		return nil, nil, err
	}
	l := &loop{poller: p, fd: fd, file: os.NewFile(uintptr(fd), "poll set"), conns: map[int32]*Conn{}}
	raw, err := l.file.SyscallConn()
	if err != nil {
		_ = l.file.Close()
	}
	return l, raw, err
}

// run handles what is ready, and returns false so that Go's poller calls it again when there is more.
func (l *loop) run(uintptr) bool {
	for l.round() == batch {
		runtime.Gosched()
	}
	return false
}

func (l *loop) round() int {
	l.mu.Lock()
	l.events = pollReady(l.fd, &l.kernel, l.events[:0])
	for _, e := range l.events {
		c := l.conns[e.fd]
		if c == nil {
			continue
		}
		if c.note(e.flags); c.watched != everything {
			c.wake(e.flags)
		}
		if c.watcher != nil && e.flags&c.watched != 0 {
			l.watchers = append(l.watchers, c.watcher)
		}
	}
	l.mu.Unlock()

	for _, w := range l.watchers {
		w.Ready()
	}
	clear(l.watchers)
	l.watchers = l.watchers[:0]
	return len(l.events)
}

func (l *loop) add(fd int) (*Conn, error) {
	c := &Conn{fd: int32(fd), loop: l}
	c.reader.wake, c.writer.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	c.flags.Store(writable)

	l.mu.Lock()
	defer l.mu.Unlock()
	err := net.ErrClosed
	if l.conns != nil {
		err = pollAdd(l.fd, fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	l.conns[c.fd] = c
	return c, nil
}

// remove does not leave it to close(2), which keeps a descriptor in the set while a copy is open.
func (l *loop) remove(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.watcher = nil
	if l.conns != nil {
		delete(l.conns, c.fd)
		pollRemove(l.fd, int(c.fd))
	}
}

func (l *loop) close() {
	l.mu.Lock()
	conns := slices.Collect(maps.Values(l.conns))
	var watchers []Watcher
	for _, c := range conns {
		if c.watcher != nil {
			watchers = append(watchers, c.watcher)
		}
	}
	l.conns = nil
	l.mu.Unlock()

	for _, c := range conns {
		_ = c.Close()
	}
	for _, w := range watchers {
		w.Ready()
	}
	_ = l.file.Close()
}
