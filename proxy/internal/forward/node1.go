package forward

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/drover-lb/drover/proxy/internal/http1"
	"github.com/drover-lb/drover/proxy/internal/pool"
	"github.com/drover-lb/drover/proxy/internal/sock"
)

// A node1 is an HTTP/1.1 connection to a node.
type node1 struct {
	sock.Stream
	tenure
	reader  http1.Reader
	chunked bool // the body that is going up
	scratch [1]byte
}

// connect opens a connection to the job's node, or to another if that one does not take it.
func (x *exchange) connect(protocol string) (sock.Stream, retry, error) {
	raw, err := x.job.Connect()
	if err != nil {
		return sock.Stream{}, never, err // it has tried all that it may
	}
	if !x.scheme().Secure() {
		return sock.Stream{Raw: raw}, never, nil
	}
	settings := x.route.Target.TLS().Clone()
	settings.ServerName, settings.NextProtos, settings.DynamicRecordSizingDisabled = x.serverName(), []string{protocol}, true
	s := sock.Stream{Raw: raw, TLS: tls.Client(raw, settings)}
	if x.route.Timeouts.Connect > 0 {
		_ = raw.SetDeadline(time.Now().Add(x.route.Timeouts.Connect))
	}
	if err := s.TLS.Handshake(); err != nil {
		_ = raw.Close()
		return s, nextNode, x.job.Fail(pool.Handshake, err)
	}
	_ = raw.SetDeadline(time.Time{})
	return s, never, nil
}

func (x *exchange) serverName() string {
	if name := x.route.Target.TLS().ServerName; name != "" {
		return name
	}
	return hostName(x.host)
}

// attempt1 makes one attempt over HTTP/1.1.
func (x *exchange) attempt1(reuse bool) (retry, error) {
	var n *node1
	// An upgrade cannot be sent again, and keeps its connection, so it has nothing to gain from an old one.
	if reuse && x.upgrade == "" && x.job.Port == 0 {
		n = x.takeIdle()
	}
	o := outcome{reused: n != nil}
	if n == nil {
		s, again, err := x.connect("http/1.1")
		if err != nil {
			return again, err
		}
		n = &node1{Stream: s, tenure: x.tenure()}
		n.reader = http1.Reader{Source: &n.Stream, Buffers: &x.f.buffers}
	}

	if o.err = x.attach(n.Raw, n.Raw); o.err == nil {
		o.err = x.ask1(n, &o)
	}
	if o.err == nil && x.reply.Status == http.StatusSwitchingProtocols {
		if o.err = x.switchProtocols(n); o.err == nil {
			return never, nil
		}
	}
	wantsBody := o.err == nil && x.wantsBody(x.reply.Status)
	if o.err == nil {
		o.err = x.relay(&n.reader, wantsBody)
	}
	var sent bool
	sent, o.cause = x.endAttempt(n.Raw, o.err == nil && wantsBody)

	// Bytes after the end of a reply would be taken for the next one.
	fit := o.err == nil && o.cause == nil && sent && !n.Raw.Closed() && !x.reply.Close && len(n.reader.Buffered()) == 0
	n.reader.Release()
	if fit && x.job.Port == 0 {
		x.keepIdle(n)
	} else {
		_ = n.Raw.Close()
	}
	if o.err == nil {
		return never, nil
	}
	return x.judge(o)
}

// ask1 sends the request, and reads up to the head of the final reply.
func (x *exchange) ask1(n *node1, o *outcome) error {
	buf := x.f.buffers.Get()
	written, err := n.Write(x.appendRequest(buf[:0]))
	x.f.buffers.Put(buf)
	if o.written = written > 0; !o.written {
		return err
	}
	if n.chunked = x.req.Length == http1.Chunked; err == nil {
		x.upload(n)
	} else {
		defer func() { x.reply.Close = true }() // the node may still have said why it stopped reading
	}

	for {
		if err := n.reader.Await(); err != nil {
			return err
		}
		o.responded = true
		if err := n.reader.ReadReply(&x.reply, x.req.Method, maxReplyHead); err != nil {
			return err
		}
		if x.reply.Status >= http.StatusOK || x.reply.Status == http.StatusSwitchingProtocols {
			return x.checkUpgrade()
		}
		if err := x.inform(); err != nil {
			return err
		}
	}
}

func (x *exchange) appendRequest(b []byte) []byte {
	b = http1.AppendRequestLine(b, x.req.Method, x.req.Target)
	b = http1.AppendFields(http1.AppendField(b, "Host", x.host), x.fields)
	if _, named := http1.Get(x.fields, "TE"); named {
		b = http1.AppendField(b, "Connection", "TE") // RFC 9110, section 10.1.4
	}
	if x.upgrade != "" {
		b = http1.AppendField(http1.AppendField(b, "Connection", "Upgrade"), "Upgrade", x.upgrade)
	}
	if x.req.Length == 0 && !x.req.HasLength {
		return http1.EndHead(b, http1.UntilClose)
	}
	chunked := x.req.Length == http1.Chunked
	b = http1.AppendBody(http1.EndHead(b, x.req.Length), x.early, chunked)
	if chunked && x.whole {
		b = http1.EndChunks(b, x.requestTrailers())
	}
	return b
}

func (n *node1) send(p []byte) error {
	if !n.chunked {
		_, err := n.Write(p)
		return err
	}
	buf := n.reader.Buffers.Get()
	defer n.reader.Buffers.Put(buf)
	for len(p) > 0 {
		size := min(len(p), len(buf)-chunkFraming)
		if _, err := n.Write(http1.AppendBody(buf[:0], p[:size], true)); err != nil {
			return err
		}
		p = p[size:]
	}
	return nil
}

func (n *node1) end(trailers []http1.Field) (err error) {
	if n.chunked {
		_, err = n.Write(http1.EndChunks(nil, trailers))
	}
	return err
}

// key says which connections could carry this request.
func (x *exchange) key() key {
	k := key{endpoint: x.job.Lease.Endpoint(), proxyProtocol: x.route.ProxyProtocol}
	if k.proxyProtocol != 0 {
		k.owner = x.peer
	}
	if x.scheme().Secure() {
		k.tls, k.serverName = x.route.Target.TLS(), x.serverName()
	}
	return k
}
