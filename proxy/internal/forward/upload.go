package forward

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/drover-lb/drover/proxy/internal/http1"
)

// A sink is where a request's body goes: a node, in either protocol.
type sink interface {
	send(p []byte) error
	end(trailers []http1.Field) error
}

// nextPiece reads from the client, and applies max_body. Its errors are the client's fault.
func (x *exchange) nextPiece(wait bool) ([]byte, error) {
	piece, err := x.client.Next(wait)
	if err != nil && !errors.Is(err, io.EOF) {
		if bad := (*http1.Error)(nil); !errors.As(err, &bad) {
			err = errClientLeft
		}
		return nil, err
	}
	if total := x.received.Add(int64(len(piece))); x.route.MaxBody > 0 && total > x.route.MaxBody {
		return nil, errTooLarge
	}
	x.metrics.Bytes(int64(len(piece)), 0)
	x.consumed.Store(x.client.Done())
	return piece, err
}

// readEarly takes as much of the body as has come with the head. If that is all of
// it, the request goes out in one write and can be sent again.
func (x *exchange) readEarly() error {
	for x.whole = x.req.Length == 0; !x.whole && len(x.early) < http1.BufferSize; {
		piece, err := x.nextPiece(false)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		x.early, x.whole = append(x.early, piece...), x.client.Done()
		if len(piece) == 0 {
			break
		}
	}
	return nil
}

func (x *exchange) requestTrailers() []http1.Field {
	return passTrailers(append([]http1.Field(nil), x.client.Trailers()...), &x.req.Head, x.route.Headers.Request)
}

// upload follows what has been written with the rest of the body, beside the reply: a node may answer before it has read all.
func (x *exchange) upload(to sink) {
	if x.whole {
		x.awaitReply()
		return
	}
	done := make(chan struct{})
	x.uploading = done
	go func() {
		defer close(done)
		defer x.f.logs.Recover(x.Cancel)
		if x.uploadErr = x.copyBody(to); x.uploadErr == nil {
			x.awaitReply()
		}
	}()
}

func (x *exchange) copyBody(to sink) error {
	for {
		piece, err := x.nextPiece(true)
		if errors.Is(err, io.EOF) {
			return to.end(x.requestTrailers())
		}
		if err != nil {
			x.interrupt(err) // so that the node sees a broken request, and never a short one
			return err
		}
		x.touch()
		if err := to.send(piece); err != nil {
			return err // the node's reply, if it has sent one, says why
		}
	}
}

// awaitReply starts the response timeout.
func (x *exchange) awaitReply() {
	if x.route.Timeouts.Response == 0 {
		return
	}
	patience := after(x.route.Timeouts.Response, func() time.Duration {
		x.mu.Lock()
		defer x.mu.Unlock()
		if !x.replying {
			x.interruptLocked(errNoResponse)
		}
		return 0
	})
	x.mu.Lock()
	x.patience = patience
	x.mu.Unlock()
}

// wantsBody reports whether the rest of the body is still to go up after a reply with this status.
// A node that has refused does not want it, and a client that waits for a 100 will not send it.
func (x *exchange) wantsBody(status int) bool {
	if x.uploading == nil || x.consumed.Load() {
		return true
	}
	_, expects := http1.Get(x.fields, "Expect")
	return status < http.StatusMultipleChoices && (!expects || x.continued || x.received.Load() > 0)
}

// endAttempt waits for the upload or, unless wait, cuts it short by closing node. It returns what interrupted the
// attempt, and whether the whole request has gone out.
func (x *exchange) endAttempt(node io.Closer, wait bool) (sent bool, cause error) {
	if x.uploading == nil {
		return x.whole, x.detach()
	}
	if wait {
		_ = x.client.flush() // the client may be waiting for the reply before it sends more
		<-x.uploading        // an interruption closes both connections, and so ends this
	}
	// Once detached, the error that the upload is about to meet interrupts nothing.
	cause = x.detach()
	select {
	case <-x.uploading:
	default:
		_ = node.Close()
		x.client.stopBody()
		<-x.uploading
	}
	_ = x.detach() // the upload may have started the response timeout since
	return x.uploadErr == nil, cause
}
