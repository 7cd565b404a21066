package forward

import (
	"crypto/tls"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-lb/drover/proxy/internal/pool"
)

const (
	// idleTimeout is below ingress-nginx's 75 s, so that drover closes first and no request meets a closing connection.
	idleTimeout = 60 * time.Second
	// maxIdle bounds the idle HTTP/1.1 connections of one idleConns. It is above an HTTP/2 client's streams.
	maxIdle = 512
	// maxShared is how many keys of one idleConns may have HTTP/2 connections before unused ones make room.
	maxShared = 128
	// maxCalls is how many requests nginx takes on an HTTP/2 connection. It drops any more that are
	// already on their way, and a POST among them could not be sent again.
	maxCalls = 1000
)

// A key is all that a connection to a node was made for.
type key struct {
	endpoint      *pool.Endpoint
	tls           *tls.Config
	serverName    string
	proxyProtocol int
	owner         *Peer // the client that its PROXY header names, and the only one that it can serve
}

// A tenure says for how long a connection may be used again.
type tenure struct {
	key   key
	epoch uint64
	since time.Time // its last use
}

func (x *exchange) tenure() tenure {
	k := x.key()
	k.serverName = strings.Clone(k.serverName) // it is cut from the request's head
	if k.owner != nil {
		x.peer.owner.Store(true)
	}
	return tenure{key: k, epoch: k.endpoint.Epoch(), since: x.start}
}

func (t *tenure) expired(now time.Time) bool {
	return t.epoch != t.key.endpoint.Epoch() || now.Sub(t.since) > idleTimeout
}

// idleConns keeps connections to nodes between requests. Its zero value is empty.
type idleConns struct {
	mu     sync.Mutex
	plain  map[key]*[]*node1 // the last is the most recently used
	count  int
	shared map[key][]*node2
}

// idleFor returns where the request's connections are kept.
func (x *exchange) idleFor() *idleConns { return &x.f.idle[x.peer.shard] }

// takeIdle returns a connection that is open as far as can be known, or nil.
func (x *exchange) takeIdle() *node1 {
	k := x.key()
	for {
		n := x.idleFor().take(k)
		for i := 0; n == nil && k.owner == nil && i < len(x.f.idle); i++ {
			n = x.f.idle[i].take(k)
		}
		if n == nil {
			return nil
		}
		// For a request that cannot be sent again, an event still on its way is worth a system call.
		if !n.expired(x.start) && n.Quiet(n.scratch[:], !x.repeatable()) {
			return n
		}
		_ = n.Raw.Close()
	}
}

func (x *exchange) keepIdle(n *node1) {
	n.since = x.start.Add(time.Duration(x.moved.Load()))
	x.idleFor().put(n)
}

func (c *idleConns) take(k key) *node1 {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := c.plain[k]
	if list == nil || len(*list) == 0 {
		return nil
	}
	last := len(*list) - 1
	n := (*list)[last]
	(*list)[last] = nil
	*list = (*list)[:last]
	c.count--
	return n
}

// put makes room if it must. On a wildcard route clients choose the keys, and could otherwise fill c with ones that never come again.
func (c *idleConns) put(n *node1) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == maxIdle {
		c.closeOldest()
	}
	list := c.plain[n.key]
	if list == nil {
		if c.plain == nil {
			c.plain = map[key]*[]*node1{}
		}
		list = new([]*node1)
		c.plain[n.key] = list
	}
	*list = append(*list, n)
	c.count++
}

func (c *idleConns) closeOldest() {
	var oldest *[]*node1
	for k, list := range c.plain {
		if len(*list) == 0 {
			delete(c.plain, k)
		} else if oldest == nil || (*list)[0].since.Before((*oldest)[0].since) {
			oldest = list
		}
	}
	(*oldest)[0].Close()
	*oldest = slices.Delete(*oldest, 0, 1)
	c.count--
}

// reserve returns an HTTP/2 connection on which one more stream has been set aside, or nil.
func (c *idleConns) reserve(k key, now time.Time) *node2 {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.shared[k] {
		if n.calls < maxCalls && n.epoch == k.endpoint.Epoch() && !n.raw.HungUp() && n.conn.Reserve() == nil {
			n.since = now
			n.calls++
			n.users.Add(1)
			return n
		}
	}
	return nil
}

func (c *idleConns) share(n *node2) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared == nil {
		c.shared = map[key][]*node2{}
	}
	if len(c.shared) >= maxShared {
		c.closeShared(func(*tenure) bool { return true })
	}
	c.shared[n.key] = append(c.shared[n.key], n)
}

// closeIf closes the unused connections that the node has closed, or that are over.
func (c *idleConns) closeIf(over func(*tenure) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, list := range c.plain {
		*list = slices.DeleteFunc(*list, func(n *node1) bool {
			if !n.Raw.HungUp() && !over(&n.tenure) {
				return false
			}
			n.Close()
			c.count--
			return true
		})
		if len(*list) == 0 {
			delete(c.plain, k)
		}
	}
	c.closeShared(over)
}

func (c *idleConns) closeShared(over func(*tenure) bool) {
	for k, list := range c.shared {
		c.shared[k] = slices.DeleteFunc(list, func(n *node2) bool {
			if n.users.Load() > 0 || n.calls < maxCalls && n.conn.Err() == nil && !over(&n.tenure) {
				return false
			}
			_ = n.raw.Close() // which ends the connection's goroutine too
			return true
		})
		if len(c.shared[k]) == 0 {
			delete(c.shared, k)
		}
	}
}
