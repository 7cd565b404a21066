package forward

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-lb/drover/proxy/internal/h2"
	"github.com/drover-lb/drover/proxy/internal/http1"
	"github.com/drover-lb/drover/proxy/internal/sock"
	"github.com/drover-lb/drover/proxy/internal/tunnel"
)

const protocol2 = "HTTP/2"

type client2 struct{ *h2.Conn }

func (c client2) drain() { c.Shutdown() }

// ServeHTTP2 serves a connection until it ends.
func (f *Forwarder) ServeHTTP2(p *Peer, s sock.Stream) {
	limits := f.table.Load().Config.Limits
	c := client2{h2.NewConn(s.TLS, h2.Options{
		Handle:     func(stream *h2.Stream) { f.serve2(p, stream) },
		HeaderSize: limits.HeaderSize, HeaderTimeout: limits.HeaderTimeout, IdleTimeout: limits.IdleTimeout, Log: f.logs.Logger,
	})}
	defer f.admit(p, c)()
	if err := c.Serve(); err != nil {
		f.logs.Throttled(slog.LevelDebug, "HTTP/2 connection failed", slog.String("client", p.address), slog.String("cause", err.Error()))
	}
}

func (f *Forwarder) serve2(p *Peer, s *h2.Stream) {
	x := f.exchange(p, protocol2)
	x.stream = stream2{Stream: s, x: x, read: s.ContentLength == 0}
	x.client = &x.stream
	x.req.Method, x.req.Target, x.req.Host = s.Method, s.Path, s.Authority
	x.req.Fields, x.req.Length, x.req.HasLength = append(x.req.Fields, s.Fields...), s.ContentLength, s.HasLength
	if _, announced := http1.Get(s.Fields, "trailer"); announced && s.ContentLength > 0 {
		x.req.Length = http1.Chunked // only chunks can carry them to an HTTP/1.1 node
	}

	s.OnCancel(x)
	var bad *http1.Error
	if errors.As(x.check2(s), &bad) {
		x.refuse(bad.Status, bad.Cause)
	} else {
		x.serve()
	}
	s.OnCancel(nil)
	x.stream.rest()
	pair := x.stream.pair
	x.stream = stream2{}
	x.recycle()
	if pair != nil {
		f.bridge(s, pair)
	}
}

// check2 holds an HTTP/2 request to the rules of an HTTP/1.1 one, which it is about to become.
func (x *exchange) check2(s *h2.Stream) error {
	if s.Method == http.MethodConnect {
		if !strings.EqualFold(s.Protocol, "websocket") {
			return &http1.Error{Status: http.StatusNotImplemented, Cause: "CONNECT is understood only for websockets"}
		}
		x.askWebsocket()
	}
	if err := http1.CheckHost(s.Authority); err != nil {
		return err
	}
	return http1.CheckTarget(s.Method, s.Path)
}

// A stream2 is an HTTP/2 client's stream.
type stream2 struct {
	*h2.Stream
	x     *exchange
	buf   *[http1.BufferSize]byte
	read  bool       // the request has ended
	ended bool       // the reply has
	pair  *sock.Conn // the end of a tunnel that is the stream's to feed
}

func (s *stream2) Next(wait bool) ([]byte, error) {
	if s.read {
		return nil, io.EOF
	}
	if n, ended := s.Buffered(); n == 0 && !ended && !wait {
		return nil, nil
	}
	if s.buf == nil {
		s.buf = s.x.f.buffers.Get()
	}
	n, err := s.Read(s.buf[:])
	if s.read = errors.Is(err, io.EOF); n > 0 {
		return s.buf[:n], nil
	}
	return nil, err
}

func (s *stream2) rest() {
	if s.buf != nil {
		s.x.f.buffers.Put(s.buf)
	}
}

func (s *stream2) Done() bool    { return s.read }
func (s *stream2) stopBody()     { s.CloseRead() }
func (s *stream2) flush() error  { return nil }
func (s *stream2) stalled() bool { return false } // outside a body, h2 bounds its own writes
func (s *stream2) abort()        { s.Reset() }

func (s *stream2) inform(status int, _ string, fields []http1.Field) error {
	return s.WriteHead(status, fields, false)
}

func (s *stream2) begin(h replyHead) error {
	if h.declared {
		h.fields = append(h.fields, http1.Field{Name: "content-length", Value: strconv.FormatInt(h.length, 10)})
		s.x.out = h.fields
	}
	s.ended = h.empty
	return s.WriteHead(h.status, h.fields, h.empty)
}

func (s *stream2) write(p []byte, last bool) error {
	s.ended = last
	return s.WriteData(p, last)
}

func (s *stream2) finish(trailers []http1.Field) error {
	switch {
	case s.ended:
		return nil
	case len(trailers) > 0:
		return s.WriteTrailers(trailers)
	}
	return s.WriteData(nil, true)
}

// switchTo gives the tunnel a socket pair, so that it is drained and handed over like any other.
func (s *stream2) switchTo(_ string, fields []http1.Field, _ string) (tunnel.End, error) {
	ours, theirs, err := s.x.peer.Conn.Pair()
	if err != nil {
		return tunnel.End{}, err
	}
	if s.WriteHead(http.StatusOK, slices.DeleteFunc(fields, func(f http1.Field) bool { return f.Is(websocketAccept) }), false) != nil {
		_, _ = ours.Close(), theirs.Close()
		return tunnel.End{}, errClientLeft
	}
	s.pair = ours
	return tunnel.End{Stream: sock.Stream{Raw: theirs}, Tied: true}, nil
}
