package order

import (
	"net/http"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/drover-lb/drover/internal/outbound"
)

const (
	requestTimeout = 30 * time.Second
	maxReply       = 1 << 20
)

// dial makes a client for one errand. The caller closes its idle connections.
func (ca CA) dial() (*acme.Client, error) {
	transport, err := outbound.Transport(ca.Outbound)
	if err != nil {
		return nil, err
	}
	// An HTTP/2 connection can outlive a cancelled request, and so the errand.
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	return &acme.Client{
		Directory:  ca.ACME.Directory,
		UserAgent:  "drover",
		HTTPClient: &http.Client{Transport: bounded{transport}, Timeout: requestTimeout},
	}, nil
}

// bounded limits each reply, as all who read them do so into memory.
type bounded struct{ *http.Transport }

func (b bounded) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := b.Transport.RoundTrip(req)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReply)
	}
	return reply, err
}
