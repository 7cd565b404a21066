package logs

import (
	"io"
	"sync"
	"time"
)

const (
	// stallAfter is how long a line may take before the log counts as stalled.
	stallAfter = time.Second
	// maxQueue bounds what is kept for a stalled log. Lines beyond it are dropped and counted.
	maxQueue = 4 << 20
)

// A writer keeps a log that nobody reads, such as a paused terminal's or a stuck journal's,
// from stopping health checks and traffic. While the log keeps up, a line is out when Write returns.
type writer struct {
	out     io.Writer
	dropped func(lines int) // called once the log moves again

	mu      sync.Mutex
	queue   []byte
	written chan struct{} // closed once queue is out
	running bool
	stalled bool
	lost    int
}

func (w *writer) Write(line []byte) (int, error) {
	if written := w.add(line); written != nil {
		limit := time.NewTimer(stallAfter)
		defer limit.Stop()
		select {
		case <-written:
		case <-limit.C:
			w.mu.Lock()
			w.stalled = w.running
			w.mu.Unlock()
		}
	}
	return len(line), nil
}

// add returns what to wait for, or nil if the line is not worth waiting for.
func (w *writer) add(line []byte) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue)+len(line) > maxQueue && w.running {
		w.lost++
		return nil
	}
	if len(w.queue) == 0 {
		w.written = make(chan struct{})
	}
	if w.queue = append(w.queue, line...); !w.running {
		w.running = true
		go w.run()
	}
	if w.stalled {
		return nil
	}
	return w.written
}

func (w *writer) run() {
	w.mu.Lock()
	for len(w.queue) > 0 {
		lines, written := w.queue, w.written
		w.queue = nil
		w.mu.Unlock()
		_, _ = w.out.Write(lines) // there is nowhere to report that the log fails
		close(written)
		w.mu.Lock()
	}
	lost := w.lost
	w.running, w.stalled, w.lost = false, false, 0
	w.mu.Unlock()
	if lost > 0 {
		w.dropped(lost)
	}
}
