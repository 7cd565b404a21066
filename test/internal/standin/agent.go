package standin

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/drover-lb/drover/internal/testkit"
)

// A Rancher agent's limits.
const (
	handshakeLimit = 10 * time.Second
	silenceLimit   = 60 * time.Second
)

// Habits are how often an agent speaks, and how long it waits after losing its websocket.
type Habits struct{ Every, Retry time.Duration }

// Rancher gives the habits of Rancher's cluster agent. Its wait has no jitter.
func Rancher() Habits { return Habits{Every: 5 * time.Second, Retry: 10 * time.Second} }

// Brisk gives habits for short tests.
func Brisk() Habits { return Habits{Every: 50 * time.Millisecond, Retry: 100 * time.Millisecond} }

// A Fleet is agents that each hold one websocket, and check a numbered stream on it.
type Fleet struct {
	t      testing.TB
	habits Habits
	ctx    context.Context
	wg     sync.WaitGroup

	mu     sync.Mutex
	agents []*agent
	losses []Loss
}

type agent struct {
	url    string
	client *http.Client
	heard  atomic.Int64
	node   string // "" while it has no websocket; under the Fleet's lock
}

// A Loss is a websocket that ended or, with no Node, one that could not be opened.
type Loss struct {
	URL, Node string
	At        time.Time
	Err       error
}

// NewFleet makes a fleet with no agents. They leave when the test ends.
func NewFleet(t testing.TB, habits Habits) *Fleet {
	f := &Fleet{t: t, habits: habits, ctx: t.Context()}
	t.Cleanup(f.wg.Wait)
	return f
}

// Add starts n agents, and waits until they are connected.
func (f *Fleet) Add(n int, client *http.Client, url string) {
	f.t.Helper()
	f.mu.Lock()
	for range n {
		a := &agent{url: url, client: client}
		f.agents = append(f.agents, a)
		f.wg.Go(func() { f.run(a) })
	}
	f.mu.Unlock()
	testkit.Eventually(f.t, "the agents to connect", func() bool { return f.Spread()[""] == 0 })
}

// Spread counts the agents on each node. Those with no websocket are under "".
func (f *Fleet) Spread() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	spread := map[string]int{}
	for _, a := range f.agents {
		spread[a.node]++
	}
	return spread
}

// Losses lists all so far, oldest first.
func (f *Fleet) Losses() []Loss {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.losses)
}

// Intact waits until a message has gone both ways on every websocket, and fails the test if one was ever lost.
func (f *Fleet) Intact(after string) {
	f.t.Helper()
	before := make([]int64, len(f.agents))
	for i, a := range f.agents {
		before[i] = a.heard.Load()
	}
	for i, a := range f.agents {
		testkit.Eventually(f.t, "every agent to hear from its node after "+after, func() bool { return a.heard.Load() > before[i] })
	}
	if losses := f.Losses(); len(losses) > 0 {
		f.t.Fatalf("%d websockets were lost by the end of %s; the first: %+v", len(losses), after, losses[0])
	}
}

func (f *Fleet) run(a *agent) {
	for {
		err := f.connect(a)
		if f.ctx.Err() != nil {
			return
		}
		f.mu.Lock()
		f.losses = append(f.losses, Loss{a.url, a.node, time.Now(), err})
		a.node = ""
		f.mu.Unlock()
		select {
		case <-f.ctx.Done():
		case <-time.After(f.habits.Retry):
		}
	}
}

// connect holds one websocket, and returns why it ended.
func (f *Fleet) connect(a *agent) error {
	dialing, cancel := context.WithTimeout(f.ctx, handshakeLimit)
	defer cancel()
	conn, _, err := websocket.Dial(dialing, a.url, &websocket.DialOptions{HTTPClient: a.client})
	if err != nil {
		return err
	}
	defer hangUp(conn)
	_, node, err := conn.Read(dialing)
	if err != nil {
		return err
	}
	f.mu.Lock()
	a.node = string(node)
	f.mu.Unlock()

	open, ended := context.WithCancel(f.ctx)
	defer ended()
	f.wg.Go(func() { f.speak(open, conn) })
	for want := 0; ; want++ {
		waiting, cancel := context.WithTimeout(f.ctx, silenceLimit)
		_, message, err := conn.Read(waiting)
		cancel()
		if err != nil {
			return err
		}
		if string(message) != strconv.Itoa(want) {
			f.t.Errorf("an agent got message %q from %s, want %d", message, node, want)
		}
		a.heard.Add(1)
	}
}

func (f *Fleet) speak(open context.Context, conn *websocket.Conn) {
	// Real agents started at different times, so they do not speak together.
	timer := time.NewTimer(rand.N(f.habits.Every))
	defer timer.Stop()
	for i := 0; ; i++ {
		select {
		case <-open.Done():
			return
		case <-timer.C:
		}
		if conn.Write(open, websocket.MessageText, []byte(strconv.Itoa(i))) != nil {
			return // the reader reports it
		}
		timer.Reset(f.habits.Every)
	}
}
