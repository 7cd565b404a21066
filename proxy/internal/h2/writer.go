package h2

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"
)

// A queue holds the frames that the writer has yet to send.
type queue struct {
	frames  []byte
	control int       // how many of them answer the client, rather than come from a handler
	line    []*Stream // streams that wait for room here or in the connection's window, in turn
	filled  sync.Cond // the writer waits here
	writer  bool      // there is a writer
	retire  bool      // it should exit rather than wait
}

// A controlWriter queues the Framer's frames, with the connection's mutex held. It never fails.
type controlWriter struct{ c *Conn }

func (w controlWriter) Write(frame []byte) (int, error) {
	c := w.c
	if c.phase >= closing {
		return len(frame), nil
	}
	if c.out.control++; c.out.control > maxUnsentControl {
		c.abort(errNotReading)
		return len(frame), nil
	}
	c.out.frames = append(c.out.frames, frame...)
	c.wakeWriter()
	return len(frame), nil
}

const frameHeaderSize = 9

// appendFrameHeader begins a frame of a reply. The Framer would copy each payload once more,
// and keep a buffer of the largest.
func appendFrameHeader(b []byte, length int, t http2.FrameType, flags http2.Flags, id uint32) []byte {
	return append(b, byte(length>>16), byte(length>>8), byte(length), byte(t), byte(flags),
		byte(id>>24), byte(id>>16), byte(id>>8), byte(id))
}

func (c *Conn) wakeWriter() {
	c.out.retire = false
	if c.out.writer {
		c.out.filled.Signal()
		return
	}
	c.out.writer = true
	c.writers.Go(c.writeFrames)
}

func (c *Conn) retireWriter() {
	c.out.retire = true
	c.out.filled.Signal()
}

func (c *Conn) writeFrames() {
	q := &c.out
	var batch []byte
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.phase != aborted {
		switch {
		case len(q.frames) > 0:
			batch = c.writeBatch(batch)
		case c.phase == closing:
			c.closeWrite()
			return
		case q.retire:
			q.frames, q.writer = nil, false
			return
		default:
			q.filled.Wait()
		}
	}
}

// writeBatch sends the queue, which goes on in the buffer given, and returns the buffer sent.
// It lets go of the mutex meanwhile.
func (c *Conn) writeBatch(empty []byte) []byte {
	q := &c.out
	if c.running > 1 && len(q.frames) < frameSize {
		// The writer runs right after the handler that woke it. Letting the other runnable
		// handlers go first puts their replies into the same system call.
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	batch := q.frames
	q.frames, q.control = empty[:0], 0
	if len(batch) >= headQueue {
		c.wakeStreams()
	}
	c.callNext()
	c.writeSince = c.now()
	c.keepTicking()

	c.mu.Unlock()
	_, err := c.nc.Write(batch)
	c.mu.Lock()

	c.writeSince = 0
	if err != nil {
		c.abort(err)
	}
	return batch
}

// closeWrite tells the client that nothing more will come, and limits the wait for its close.
func (c *Conn) closeWrite() {
	_ = c.nc.SetReadDeadline(time.Now().Add(c.linger))
	if half, ok := c.nc.(interface{ CloseWrite() error }); ok {
		c.mu.Unlock()
		_ = half.CloseWrite() // a failure means that the client is gone, which the reader sees too
		c.mu.Lock()
	}
}

// hasRoom reports whether the connection can take DATA.
func (c *Conn) hasRoom() bool { return c.sendWindow > 0 && len(c.out.frames) < dataQueue }

// callNext wakes the stream whose turn it is. Each wakes the next as it leaves the line, so
// that room for four frames does not wake hundreds of streams.
func (c *Conn) callNext() {
	if len(c.out.line) > 0 && c.hasRoom() {
		c.out.line[0].writable.Signal()
	}
}

func (c *Conn) wakeStreams() {
	for _, s := range c.streams {
		s.writable.Signal()
	}
}

func (s *Stream) joinLine() {
	if !s.inLine {
		s.inLine = true
		s.c.out.line = append(s.c.out.line, s)
	}
}

func (s *Stream) leaveLine() {
	if s.inLine {
		s.inLine = false
		q := &s.c.out
		i := slices.Index(q.line, s)
		q.line = slices.Delete(q.line, i, i+1)
		s.c.callNext()
	}
}
