package front

import (
	"log/slog"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/drover-lb/drover/proxy/internal/sock"
)

// counts is the open connections of clients.
type counts struct {
	total atomic.Int64

	mu        sync.Mutex
	perClient map[netip.Addr]int // only while there is a limit for it
}

func (c *counts) enter(limit int) bool {
	if c.total.Add(1) > int64(limit) {
		c.leave()
		return false
	}
	return true
}

func (c *counts) leave() { c.total.Add(-1) }

// addClient returns how many connections the client has after the change.
func (c *counts) addClient(client netip.Addr, change int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.perClient == nil {
		c.perClient = map[netip.Addr]int{}
	}
	n := c.perClient[client] + change
	if c.perClient[client] = n; n == 0 {
		delete(c.perClient, client)
	}
	return n
}

// countClient counts conn, which is in the total already, against its client too. It reports whether it is within the limit.
// A trusted proxy has none, as it speaks for many.
func (f *Front) countClient(conn *sock.Conn, client netip.Addr) bool {
	t := f.Table.Load()
	limit := t.Config.Limits.ConnectionsPerClient
	if limit == 0 || t.Trusts(client) {
		return true
	}
	n := f.counts.addClient(client, 1)
	conn.OnClose(func() { f.counts.addClient(client, -1) })
	return n <= limit
}

// Count includes a connection that an older process accepted. It is never refused.
func (f *Front) Count(conn *sock.Conn, client netip.Addr) {
	f.counts.enter(math.MaxInt)
	conn.OnClose(f.counts.leave)
	f.countClient(conn, client)
}

// Connections counts the clients' open connections.
func (f *Front) Connections() int { return int(f.counts.total.Load()) }

// Limit is the most connections that clients may have.
func (f *Front) Limit() int {
	if limit := f.Table.Load().Config.Limits.Connections; limit > 0 {
		return limit
	}
	// A client costs a second descriptor for its node. A tenth is kept for checks, pipes, idle connections and files.
	descriptors := int(min(DescriptorLimit(), math.MaxInt32))
	return max(1, (descriptors-max(descriptors/10, min(128, descriptors/2)))/2)
}

// DescriptorLimit is how many descriptors the process may have. Go raises it to the hard limit at the start.
func DescriptorLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // cannot fail for this resource
	return uint64(limit.Cur)                       //nolint:unconvert // it is signed on FreeBSD
}

// refused reports a connection that a key under "limits" has stopped.
func (f *Front) refused(limit string, client netip.Addr) {
	f.Metrics.Refused(limit)
	f.Logs.Throttled(slog.LevelWarn, "connection refused at a limit", slog.String("limit", "limits."+limit), slog.String("client", client.String()))
}
