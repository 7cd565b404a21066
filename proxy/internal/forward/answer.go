package forward

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/drover-lb/drover/internal/probe"
	"github.com/drover-lb/drover/proxy/internal/dial"
	"github.com/drover-lb/drover/proxy/internal/http1"
	"github.com/drover-lb/drover/proxy/internal/logs"
	"github.com/drover-lb/drover/proxy/internal/pool"
)

// statusClientLeft is what nginx has taught dashboards to expect. It is never sent.
const statusClientLeft = 499

var errTooLarge = &http1.Error{Status: http.StatusRequestEntityTooLarge, Cause: "the body is larger than this route's max_body"}

// answer sends a reply of drover's own.
func (x *exchange) answer(status int, text string, fields ...http1.Field) {
	x.count(status)
	x.out = append(x.out[:0], fields...)
	if text != "" {
		x.out = append(x.out, http1.Field{Name: "Content-Type", Value: "text/plain; charset=utf-8"},
			http1.Field{Name: "X-Content-Type-Options", Value: "nosniff"})
	}
	x.completeReply(false)
	h := replyHead{status: status, reason: http.StatusText(status), fields: x.out, length: int64(len(text)), declared: true}
	h.empty = text == "" || x.req.Method == http.MethodHead
	h.last = x.req.Length != 0 && !x.consumed.Load() || status == http.StatusMisdirectedRequest
	err := x.client.begin(h)
	if err == nil && !h.empty {
		x.sent = h.length
		err = x.client.write([]byte(text), true)
	}
	if err == nil {
		_ = x.client.finish(nil) // if the client has gone, there is nobody to tell
	}
}

// refuse answers with the cause, which never quotes the client and never names a node.
func (x *exchange) refuse(status int, cause string) {
	x.end = cause
	x.answer(status, fmt.Sprintf("%d %s: %s\n", status, http.StatusText(status), cause))
}

func (x *exchange) misdirected() {
	x.refuse(http.StatusMisdirectedRequest, "this host is not served on this connection; open a new one for it")
}

func (x *exchange) redirect(url string) {
	x.answer(http.StatusPermanentRedirect, "", http1.Field{Name: "Location", Value: url})
}

// fail ends an exchange that went wrong: with a status if it can, and else by breaking the reply.
func (x *exchange) fail(err error) {
	var noNode *pool.NoNodeError
	var failed *dial.Error
	var bad *http1.Error
	status, cause := http.StatusBadGateway, "the node failed"
	switch {
	case errors.Is(err, errClientLeft):
		status, cause = statusClientLeft, err.Error()
	case errors.As(err, &noNode):
		status, cause = http.StatusServiceUnavailable, "no node is up"
	case probe.Shortage(err):
		status, cause = http.StatusServiceUnavailable, "the proxy is overloaded"
	case errors.Is(err, errEnded):
		status, cause = http.StatusServiceUnavailable, err.Error()
	case errors.Is(err, errNoResponse), errors.Is(err, errIdle), errors.As(err, &failed) && failed.Cause == pool.ConnectTimeout:
		status, cause = http.StatusGatewayTimeout, "the node did not answer in time"
	case failed == nil && errors.As(err, &bad):
		status, cause = bad.Status, bad.Cause
	}
	// A pool says by itself when it has no node left.
	if noNode == nil && (status >= http.StatusInternalServerError && bad == nil || failed != nil) {
		level := slog.LevelWarn
		if x.status != 0 && errors.Is(err, errEnded) {
			level = slog.LevelDebug // a stream that a drain closes
		}
		x.f.logs.Throttled(level, "request failed", slog.String("pool", x.route.To.Pool),
			slog.String("host", x.name), slog.String("path", logs.Redact(x.req.Target)), slog.String("cause", err.Error()))
	}

	switch {
	case x.status != 0:
		x.end = cause
		_ = x.client.flush() // what the node did send is the client's
		x.client.abort()
	case status == statusClientLeft:
		x.end = cause
		x.count(status)
		x.client.abort()
	default:
		x.refuse(status, cause)
	}
}
