package pool

import (
	"crypto/tls"
	"net/netip"
	"time"
)

// firstResultWait bounds how long a request waits for the first check of a new node.
const firstResultWait = 10 * time.Second

// A Target is where a route leads: one port of each node of a pool.
type Target struct {
	group *group
	tls   *tls.Config
}

// A Choice is what Acquire may need to know about a request.
type Choice struct {
	Client netip.Addr
	Tried  []*Endpoint // not to be chosen again
	Racing bool        // beside a connect that may yet succeed: never a backup, and no waiting
}

// A NoNodeError says why there is no node to use.
type NoNodeError struct {
	Pool string
	Why  string // node by node
}

func (e *NoNodeError) Error() string { return "pool " + e.Pool + " has no live node: " + e.Why }

// Acquire chooses a node and makes the free lease l hold it. Its error is a *NoNodeError.
// If there is none but a first check is under way, it waits for that.
func (t *Target) Acquire(l *Lease, h Holder, c Choice) error {
	var patience *time.Timer
	for {
		v := t.group.view.Load()
		var bucket uint16
		if v.hashed {
			bucket = bucketOf(c.Client)
			l.bucket = bucket + 1
		}
		if e := v.choose(t.group, bucket, &c); e != nil {
			l.enter(e, h, 1)
			return nil
		}
		l.bucket = 0
		if v.replaced == nil || c.Racing {
			return v.err
		}
		if patience == nil {
			patience = time.NewTimer(firstResultWait)
		}
		select {
		case <-v.replaced:
		case <-patience.C:
			return v.err
		case <-t.group.pool.set.ctx.Done():
			return v.err
		}
	}
}

// Leads reports whether e is this target's port on a member of its pool, whatever its health.
// It takes no lock.
func (t *Target) Leads(e *Endpoint) bool { return (*t.group.leads.Load())[e] }

// At returns an endpoint of this target with that address, or nil. It takes no lock, but looks at every node.
func (t *Target) At(addr netip.AddrPort) *Endpoint {
	for e := range *t.group.leads.Load() {
		if e.addr == addr {
			return e
		}
	}
	return nil
}

// TLS is the pool's upstream_tls. It has a ServerName only if one is configured, and is
// the same pointer across reloads for as long as the settings and their files are the same.
func (t *Target) TLS() *tls.Config { return t.tls }
