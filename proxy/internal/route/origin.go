package route

import (
	"net/netip"
	"time"

	"github.com/drover-lb/drover/proxy/internal/pool"
)

// Sweep is the time over which tunnels and streams are closed when the table no longer leads to them.
const Sweep = 30 * time.Second

// An Origin is how a tunnel or a stream came to its node: what a later table is asked, to see if it may stay.
// It is part of the hand-over format.
type Origin struct {
	Listener string         `json:"listener"` // its name at the time, for the access log
	Bound    netip.AddrPort `json:"bound"`
	Name     string         `json:"name,omitempty"` // from Host or SNI
	Path     string         `json:"path,omitempty"` // as it came, without the query; "" at L4
	Client   netip.Addr     `json:"client,omitzero"`
	Verified bool           `json:"verified,omitempty"` // the client showed a certificate that a client_ca accepted
}

// A Claim is an Origin and where it has led, in a form that another process can judge.
// It is part of the hand-over format.
type Claim struct {
	Origin Origin `json:"origin"`
	Pool   string `json:"pool"`
	Node   string `json:"node"`
	Port   uint16 `json:"port"`
}

// ClaimOf says that o has led to e.
func ClaimOf(o Origin, e *pool.Endpoint) Claim {
	at := e.Place()
	return Claim{o, at.Pool, at.Node, at.Port}
}

// Place is where c has led.
func (c *Claim) Place() pool.Place { return pool.Place{Pool: c.Pool, Node: c.Node, Port: c.Port} }

// Follow returns the route by which o still leads to e, or nil.
func (t *Table) Follow(o *Origin, e *pool.Endpoint) *Route {
	if r := t.lookup(o); r != nil && r.Target.Leads(e) {
		return r
	}
	return nil
}

// Reaches reports whether c's origin still leads to its address, in whichever pool.
func (t *Table) Reaches(c Claim) bool {
	r := t.lookup(&c.Origin)
	return r != nil && r.Target.At(c.Place().Addr()) != nil
}

// Twin returns where a lease of e may go instead of being ended, or nil. After a pool has been
// renamed, say, o leads to the same address and port through another endpoint.
func (t *Table) Twin(o *Origin, e *pool.Endpoint, why pool.Reason) *pool.Endpoint {
	if why != pool.Drained && why != pool.Reloaded { // the reasons of a node that has left, and of a sweep
		return nil
	}
	if r := t.lookup(o); r != nil && !r.Target.Leads(e) {
		return r.Target.At(e.Addr())
	}
	return nil
}

// lookup returns the route to a pool that o may take, or nil.
func (t *Table) lookup(o *Origin) *Route {
	l := t.listeners[o.Bound]
	if l == nil {
		return nil
	}
	s := l.Site(o.Name)
	if o.Path == "" && l.Secure != nil {
		s = l.Fallback // the http listener's tcp:// route takes connections, whatever their first request named
	}
	// A client_ca whose file has changed is most often being rotated, so only a client that no CA verified must go.
	if s == nil || s.Authority != nil && !o.Verified {
		return nil
	}
	r, allowed := s.Stream, s.Stream != nil && s.Stream.Allows(o.Client)
	if o.Path != "" {
		r, allowed = s.Match(o.Path, o.Client)
	}
	if !allowed || r.Target == nil {
		return nil
	}
	return r
}
