package standin

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/drover-lb/drover/internal/testkit"
)

// A Load is steady requests: over HTTP/1.1, over HTTP/2, and each on a new connection.
// Any request that fails, fails the test.
type Load struct {
	t        testing.TB
	workers  []*atomic.Int64 // how many requests each has had answered
	failures atomic.Int64
	stop     func()
}

// StartLoad sends GETs to url at address until Stop. With posts, every other request is
// a POST, which unlike a GET neither drover nor Go's client may quietly send again.
func StartLoad(t testing.TB, address string, roots *x509.CertPool, url string, posts bool) *Load {
	l := &Load{t: t}
	var wg sync.WaitGroup
	var stopping atomic.Bool
	l.stop = func() {
		stopping.Store(true)
		wg.Wait()
	}
	multiplexed := HTTP2Client(t, address, roots)
	for _, client := range []*http.Client{
		Client(t, address, roots), Client(t, address, roots), Client(t, address, roots),
		multiplexed, multiplexed, FreshClient(t, address, roots),
	} {
		answered := new(atomic.Int64)
		l.workers = append(l.workers, answered)
		wg.Go(func() {
			for i := 0; !stopping.Load(); i++ {
				body := ""
				if posts && i%2 == 1 {
					body = fmt.Sprint("request ", i)
				}
				if l.ask(client, url, body) {
					answered.Add(1)
				}
				time.Sleep(20 * time.Millisecond) // paces the load
			}
		})
	}
	t.Cleanup(l.stop)
	return l
}

func (l *Load) ask(client *http.Client, url, body string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := Ask(ctx, client, url, body)
	if err != nil && l.failures.Add(1) <= 10 {
		l.t.Errorf("at %s a request failed: %v", time.Now().Format("15:04:05.000"), err)
	}
	return err == nil
}

// Advance waits until every worker has had n more requests answered.
func (l *Load) Advance(n int64) {
	l.t.Helper()
	var goals []int64
	for _, answered := range l.workers {
		goals = append(goals, answered.Load()+n)
	}
	for i, answered := range l.workers {
		testkit.Eventually(l.t, "the load to advance", func() bool { return answered.Load() >= goals[i] })
	}
}

// Stop lets the requests in flight finish, and logs the totals.
func (l *Load) Stop() {
	l.t.Helper()
	l.stop()
	var total int64
	for _, answered := range l.workers {
		total += answered.Load()
	}
	l.t.Logf("%d requests answered, %d failed", total, l.failures.Load())
}
