package forward

import (
	"bytes"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-lb/drover/proxy/internal/http1"
	"github.com/drover-lb/drover/proxy/internal/tunnel"
)

// chunkFraming is room enough for the size and the line ends of a chunk that fits a buffer.
const chunkFraming = 8

func (c *client1) stopBody() { _ = c.stream.Raw.SetReadDeadline(time.Unix(1, 0)) }

// pending returns what has not been flushed, in a buffer that is held only until it is.
func (c *client1) pending() []byte {
	if c.buf == nil {
		c.buf = c.f.buffers.Get()
		c.out = c.buf[:0]
	}
	return c.out
}

func (c *client1) stalled() bool { return c.writing.Load() }

// flush closes the connection if it fails.
func (c *client1) flush() (err error) {
	if c.buf == nil {
		return nil
	}
	if len(c.out) > 0 {
		c.writing.Store(true)
		_, err = c.stream.Write(c.out)
		c.x.touch() // first, or the time that the write took could pass for silence
		if c.writing.Store(false); err != nil {
			c.abort()
		}
	}
	c.f.buffers.Put(c.buf)
	c.buf, c.out = nil, nil
	return err
}

func (c *client1) startHead(status int, reason string, fields []http1.Field) []byte {
	return http1.AppendFields(http1.AppendStatusLine(c.pending(), status, reason), fields)
}

func (c *client1) inform(status int, reason string, fields []http1.Field) error {
	if c.req.Old { // RFC 9110, section 15.2
		return nil
	}
	c.out = http1.EndHead(c.startHead(status, reason, fields), http1.UntilClose)
	return c.flush()
}

func (c *client1) begin(h replyHead) error {
	length := h.length
	switch {
	case !http1.HasBody(c.req.Method, h.status):
		if !h.declared {
			length = http1.UntilClose
		}
	case length >= 0:
	case c.req.Old:
		length, h.last, c.endless = http1.UntilClose, true, true
		c.closeByReset(true)
	default:
		length = http1.Chunked // also for a body that the node ends by closing, so that a break can be told from an end
	}
	c.chunked, c.last = length == http1.Chunked, h.last || c.req.Close || c.f.draining()

	b := c.startHead(h.status, h.reason, h.fields)
	if c.last {
		b = http1.AppendField(b, "Connection", "close")
	} else if c.req.Old {
		b = http1.AppendField(b, "Connection", "keep-alive")
	}
	c.out = http1.EndHead(b, length)
	return nil
}

func (c *client1) write(p []byte, _ bool) error {
	for len(p) > 0 {
		room := http1.BufferSize - len(c.pending())
		if c.chunked {
			room -= chunkFraming
		}
		size := max(0, min(len(p), room))
		c.out, p = http1.AppendBody(c.out, p[:size], c.chunked), p[size:]
		if size >= room {
			if err := c.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *client1) finish(trailers []http1.Field) error {
	if c.chunked {
		c.out = http1.EndChunks(c.pending(), trailers)
	}
	return nil
}

func (c *client1) switchTo(reason string, fields []http1.Field, protocol string) (tunnel.End, error) {
	b := c.startHead(http.StatusSwitchingProtocols, reason, fields)
	b = http1.AppendField(http1.AppendField(b, "Connection", "Upgrade"), "Upgrade", protocol)
	c.out = http1.EndHead(b, http1.UntilClose)
	if c.flush() != nil {
		return tunnel.End{}, errClientLeft
	}
	c.mu.Lock()
	c.switched = true
	c.mu.Unlock()
	return tunnel.End{Stream: c.stream, Early: bytes.Clone(c.Buffered())}, nil
}

func (c *client1) abort() { _ = c.stream.Raw.Close() }

// closeByReset is on until an endless reply is complete, so that whatever cuts it, even a crash, cannot look like its end.
func (c *client1) closeByReset(on bool) {
	var linger unix.Linger
	if on {
		linger.Onoff = 1
	}
	// It fails only if the connection is closed.
	_ = c.stream.Raw.Control(func(fd int) error { return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger) })
}
