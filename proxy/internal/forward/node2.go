package forward

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/drover-lb/drover/proxy/internal/http1"
	"github.com/drover-lb/drover/proxy/internal/pool"
	"github.com/drover-lb/drover/proxy/internal/sock"
)

// streamWindow bounds what a node may send ahead of a slow client.
const streamWindow = 512 << 10

// net/http takes any number for a status.
var errStatus2 = &http1.Error{Cause: "the node's status is not one that HTTP/2 can have"}

// A node2 is an HTTP/2 connection to a node, which many requests share. net/http speaks on it.
type node2 struct {
	tenure
	raw   *sock.Conn
	conn  *http.ClientConn
	users atomic.Int32
	calls int // so far; under its idleConns' lock
}

// opaque hides a connection's TLS from net/http, as drover has done the handshake.
type opaque struct{ net.Conn }

func (x *exchange) connect2() (*node2, retry, error) {
	s, again, err := x.connect("h2")
	if err != nil {
		return nil, again, err
	}
	conn := opaque{s.Raw}
	if s.TLS != nil {
		if conn.Conn = s.TLS; s.TLS.ConnectionState().NegotiatedProtocol != "h2" {
			err = errors.New("the node does not offer HTTP/2; use https:// in the route")
		}
	}
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true, MaxResponseHeaderBytes: maxReplyHead,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	n := &node2{tenure: x.tenure(), raw: s.Raw, calls: 1}
	if err == nil {
		n.conn, err = transport.NewClientConn(context.Background(), "http", x.job.Address().String())
	}
	if err == nil {
		err = n.conn.Reserve()
	}
	if err != nil {
		_ = s.Raw.Close()
		return nil, nextNode, x.job.Fail(pool.Handshake, err)
	}
	n.users.Add(1)
	x.idleFor().share(n)
	return n, never, nil
}

// A call is one request on a node2. It is the sink for the request's body, and the source of the reply's.
type call struct {
	cancel context.CancelFunc

	rest     *io.PipeWriter
	body     io.Reader
	trailers []http1.Field // set before rest is closed
	req      *http.Request

	resp *http.Response
	buf  *[http1.BufferSize]byte
	done bool
}

// attempt2 makes one attempt over HTTP/2.
func (x *exchange) attempt2(reuse bool) (retry, error) {
	var n *node2
	if reuse {
		n = x.idleFor().reserve(x.key(), x.start)
	}
	o := outcome{reused: n != nil}
	if n == nil {
		var again retry
		if n, again, o.err = x.connect2(); o.err != nil {
			return again, o.err
		}
	}
	defer n.users.Add(-1)

	ctx, cancel := context.WithCancel(context.Background())
	c := &call{cancel: cancel, buf: x.f.buffers.Get()}
	x.describe(c)
	if o.err = x.attach(c, n.raw); o.err == nil {
		o.err = x.ask2(ctx, n, c, &o)
	} else {
		n.conn.Release()
	}
	wantsBody := o.err == nil && x.wantsBody(x.reply.Status)
	if o.err == nil {
		o.err = x.relay(c, wantsBody)
	}
	// net/http stops sending once the reply has ended, and a gRPC client may never end its side.
	_, o.cause = x.endAttempt(c, false)
	_ = c.Close()
	if c.resp != nil {
		_ = c.resp.Body.Close()
	}
	x.f.buffers.Put(c.buf)
	if o.err == nil {
		return never, nil
	}
	return x.judge(o)
}

// describe puts the request in net/http's form, which must add nothing and change nothing.
func (x *exchange) describe(c *call) {
	path, query, asks := strings.Cut(x.req.Target, "?")
	u := &url.URL{Scheme: "http", Host: x.host, Opaque: path, RawQuery: query, ForceQuery: asks}
	if x.scheme().Secure() {
		u.Scheme = "https"
	}
	if strings.HasPrefix(path, "//") { // which Opaque would take for a host
		u.Opaque, u.RawPath = "", path
		u.Path, _ = url.PathUnescape(path)
	}
	c.req = &http.Request{Method: x.req.Method, URL: u, Host: x.host, Header: http.Header{"User-Agent": nil}, ContentLength: x.req.Length}
	for _, f := range x.fields {
		c.req.Header.Add(f.Name, f.Value)
	}
	if x.req.Length == 0 {
		return
	}
	// net/http may still be reading when this exchange is another request's.
	c.body, c.req.Body, c.req.Trailer = bytes.NewReader(slices.Clone(x.early)), requestBody{c}, http.Header{}
	if x.whole {
		c.trailers = x.requestTrailers()
		return
	}
	var rest *io.PipeReader
	rest, c.rest = io.Pipe()
	c.body = io.MultiReader(c.body, rest)
}

func (x *exchange) ask2(ctx context.Context, n *node2, c *call, o *outcome) error {
	// The trace runs on the goroutine that reads for all streams, which must not wait for one client.
	informs := make(chan http1.Reply, maxInformational)
	written := new(atomic.Bool)
	c.req = c.req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { written.Store(true) },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			select {
			case informs <- replyOf(status, http.Header(header)):
				return nil
			default:
				return errEndless1xx
			}
		},
	}))
	var err, informErr error
	go func() {
		c.resp, err = n.conn.RoundTrip(c.req)
		informs <- http1.Reply{}
	}()
	x.upload(c)
	for x.reply = <-informs; x.reply.Status != 0; x.reply = <-informs {
		switch o.responded = true; {
		case informErr != nil:
		case x.reply.Status == http.StatusSwitchingProtocols: // RFC 9113, section 8.6
			informErr = errStatus2
		default:
			informErr = x.inform()
		}
		if informErr != nil {
			c.cancel()
		}
	}
	// An upload that has begun cannot begin again.
	if o.written = written.Load() || !x.whole; informErr != nil {
		return informErr
	}
	if err != nil {
		return err
	}

	if o.responded = true; c.resp.StatusCode < http.StatusOK || c.resp.StatusCode > 999 {
		return errStatus2
	}
	x.reply = replyOf(c.resp.StatusCode, c.resp.Header)
	x.reply.Length, x.reply.HasLength = c.resp.ContentLength, c.resp.Header["Content-Length"] != nil && c.resp.ContentLength >= 0
	if len(c.resp.Trailer) > 0 { // only chunks can carry them to an HTTP/1.1 client
		x.reply.Length, x.reply.HasLength = http1.Chunked, false
		x.reply.Fields = append(x.reply.Fields, http1.Field{Name: "Trailer", Value: strings.Join(slices.Sorted(maps.Keys(c.resp.Trailer)), ", ")})
	}
	// gRPC's trailers-only reply must end with its head for the client too.
	c.done = c.resp.ContentLength == 0 && c.resp.Header["Content-Length"] == nil || !http1.HasBody(x.req.Method, x.reply.Status)
	return nil
}

func replyOf(status int, header http.Header) http1.Reply {
	return http1.Reply{Status: status, Reason: http.StatusText(status), Head: http1.Head{Fields: fieldsOf(header)}}
}

func fieldsOf(header http.Header) (fields []http1.Field) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			fields = append(fields, http1.Field{Name: name, Value: value})
		}
	}
	return fields
}

// Close ends the call, from any goroutine.
func (c *call) Close() error {
	if c.cancel(); c.rest != nil {
		return c.rest.CloseWithError(context.Canceled)
	}
	return nil
}

func (c *call) send(p []byte) error {
	_, err := c.rest.Write(p)
	return err
}

func (c *call) end(trailers []http1.Field) error {
	c.trailers = trailers
	return c.rest.Close()
}

func (c *call) Next(wait bool) ([]byte, error) {
	for wait {
		n, err := c.resp.Body.Read(c.buf[:])
		if n > 0 {
			return c.buf[:n], nil // an error that came with bytes comes again
		}
		if c.done = err == io.EOF; err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (c *call) Done() bool              { return c.done }
func (c *call) Trailers() []http1.Field { return fieldsOf(c.resp.Trailer) }

// A requestBody is a call as net/http reads it.
type requestBody struct{ *call }

// Read sets the trailers on net/http's own goroutine, which is the only one that may.
func (b requestBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err == io.EOF {
		for _, f := range b.trailers {
			b.req.Trailer.Add(f.Name, f.Value)
		}
		b.trailers = nil
	}
	return n, err
}

// Close stops the upload, and leaves the reply alone.
func (b requestBody) Close() error {
	if b.rest != nil {
		return b.rest.CloseWithError(io.ErrClosedPipe)
	}
	return nil
}
