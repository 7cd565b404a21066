package forward

import (
	"sync"
	"time"
)

// An alarm is a timer whose function is sure not to run once stop has returned,
// which a reused exchange depends on. Most requests never need one.
type alarm struct {
	ring  func() time.Duration
	mu    sync.Mutex
	timer *time.Timer // nil once stopped
}

// after calls ring after d, and again after any time above zero that ring returns.
func after(d time.Duration, ring func() time.Duration) *alarm {
	a := &alarm{ring: ring}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timer = time.AfterFunc(d, a.fire)
	return a
}

func (a *alarm) fire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		return
	}
	if again := a.ring(); again > 0 {
		a.timer.Reset(again)
	}
}

// stop may be called on nil, and more than once.
func (a *alarm) stop() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
