package certs

import (
	"context"
	"crypto/tls"
	"time"

	"golang.org/x/crypto/ocsp"
)

const (
	advicePoll  = 6 * time.Hour
	adviceRetry = 10 * time.Minute
	adviceWait  = 20 * time.Second
	// A CA that calls every new certificate due must not cause an endless run of orders.
	minAge = time.Hour
)

// advice is what the CA has said about a certificate since it issued it.
type advice struct {
	about   *issued
	next    time.Time // when to ask again
	renewAt time.Time // zero unless it gave renewal information (RFC 9773)
	revoked bool
}

// A staple is a certificate together with an OCSP answer that it is good.
type staple struct {
	about *tls.Certificate
	cert  tls.Certificate
	until time.Time
}

// renewal is zero if there is no advice about held.
func (a *advice) renewal(held *issued) time.Time {
	switch earliest := held.created.Add(minAge); {
	case a.about != held || !a.revoked && a.renewAt.IsZero():
		return time.Time{}
	case a.revoked || a.renewAt.Before(earliest):
		return earliest
	}
	return a.renewAt
}

// consult asks the CA about held, if it is time. Without an answer the certificate is as good as before.
func (o *ordered) consult(ctx context.Context, held *issued) {
	a, now := &o.advice, time.Now()
	if a.about != held {
		*a = advice{about: held}
	}
	if now.Before(a.next) {
		return
	}
	a.next = now.Add(advicePoll)
	// A silent CA must not delay the renewal itself.
	ctx, cancel := context.WithTimeout(ctx, min(adviceWait, time.Until(o.due(held))))
	defer cancel()

	switch status, err := o.office.ca.Status(ctx, held.cert); {
	case err != nil:
		a.next = now.Add(adviceRetry)
		o.log.Debug("no OCSP answer", "error", err)
	case status == nil:
	case status.Status == ocsp.Revoked:
		a.revoked = true
		o.staple.Store(nil)
		o.log.Warn("the CA has revoked the certificate, so it will be replaced")
	case status.Status == ocsp.Good:
		s := &staple{about: held.cert, cert: *held.cert, until: status.NextUpdate}
		s.cert.OCSPStaple = status.Raw
		o.staple.Store(s)
		a.next = now.Add(min(advicePoll, status.NextUpdate.Sub(now)/2))
	}

	if at, err := o.office.ca.RenewalTime(ctx, held.cert); err == nil {
		a.renewAt = at
	} else {
		o.log.Debug("no renewal information", "error", err)
		if retry := now.Add(adviceRetry); retry.Before(a.next) {
			a.next = retry
		}
	}
}
