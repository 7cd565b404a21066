package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/drover-lb/drover/tls/internal/order"
	"github.com/drover-lb/drover/tls/internal/store"
)

const (
	storePoll   = time.Minute // also bounds every wait, as timers stand still while a machine sleeps
	troublePoll = 10 * time.Second
	lockPoll    = time.Second // while another has the lock, or the first certificate waits for the storage

	dayOfFailures = 28 // that the CA counts: four quick ones, then one an hour
)

// ordered is a host whose certificate comes from an ACME CA. One goroutine, run, keeps it current.
type ordered struct {
	name    string
	office  *office
	log     *slog.Logger
	served  atomic.Pointer[tls.Certificate] // may be from an earlier source
	held    atomic.Pointer[issued]          // nil until this CA has issued one
	staple  atomic.Pointer[staple]
	trouble trouble
	retry   chan struct{}
	stop    context.CancelFunc

	// Only run uses these.
	advice   advice
	failure  error // of the last order
	failures int   // in a row
	retryAt  time.Time
}

type issued struct {
	record  []byte // as it is stored
	cert    *tls.Certificate
	created time.Time // CAs backdate NotBefore by any amount
}

// openOrdered serves what is stored. before is the same host under other settings, or nil.
func openOrdered(ctx context.Context, name string, at *office, before *ordered, log *slog.Logger) *ordered {
	o := &ordered{name: name, office: at, log: log.With("name", name), retry: make(chan struct{}, 1)}
	if before != nil && before.key() == o.key() {
		o.held.Store(before.held.Load())
		o.served.Store(before.served.Load())
		o.staple.Store(before.staple.Load())
	}
	// Errors are left to run, which reads the storage again at once.
	if _ = o.sync(ctx, at.store.Alone()); !usable(o.served.Load()) {
		_ = o.sync(ctx, at.store)
	}
	return o
}

func (o *ordered) key() string { return o.office.ca.Key(o.name) }

func usable(cert *tls.Certificate) bool { return cert != nil && time.Now().Before(cert.Leaf.NotAfter) }

// standIn finds something to serve until the CA delivers: what the host had from before,
// which may be nil, or else the last certificate that another CA gave it.
func (o *ordered) standIn(before source) {
	if before != nil && !usable(o.served.Load()) {
		if cert, err := before.certificate(new(tls.ClientHelloInfo)); err == nil {
			// Its staple would go stale.
			o.serve(&tls.Certificate{Certificate: cert.Certificate, PrivateKey: cert.PrivateKey, Leaf: cert.Leaf})
		}
	}
	if usable(o.served.Load()) {
		return
	}
	var latest time.Time
	for _, record := range o.office.store.Matching(order.KeyAtAnyCA(o.name)) {
		if cert, created, err := store.DecodeCertificate(record); err == nil && usable(cert) && created.After(latest) {
			latest = created
			o.serve(cert)
		}
	}
}

// serve never puts an expired certificate in the place of one that works.
func (o *ordered) serve(cert *tls.Certificate) {
	if usable(cert) || !usable(o.served.Load()) {
		o.served.Store(cert)
	}
}

func (o *ordered) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	cert := o.served.Load()
	if cert == nil {
		return nil, fmt.Errorf("the certificate for %s has not been issued yet", o.name)
	}
	// Clients refuse an old staple, and do without a missing one.
	if s := o.staple.Load(); s != nil && s.about == cert && time.Now().Before(s.until) {
		return &s.cert, nil
	}
	return cert, nil
}

func (o *ordered) info() Info { return describe(o.served.Load(), &o.trouble) }

// retryNow ends the wait after a failure.
func (o *ordered) retryNow() {
	select {
	case o.retry <- struct{}{}:
	default:
	}
}

func (o *ordered) run(ctx context.Context) {
	for {
		wait, err := o.tend(ctx)
		if ctx.Err() != nil {
			return
		}
		if was := o.trouble.set(err); was == "" && err != nil && o.failure == nil {
			o.log.Warn("certificate storage fails", "serving", o.served.Load() != nil, "error", err)
		}
		select {
		case <-time.After(min(wait, storePoll)):
		case <-o.retry:
			o.retryAt = time.Time{}
		case <-ctx.Done():
			return
		}
	}
}

// tend does what is due, and returns how long nothing else will be, and what is wrong now.
func (o *ordered) tend(ctx context.Context) (time.Duration, error) {
	st := o.office.store
	storageErr := o.sync(ctx, st)
	held := o.held.Load()
	if held != nil && time.Now().Before(o.due(held)) {
		o.failure, o.failures, o.retryAt = nil, 0, time.Time{}
		o.consult(ctx, held)
		if storageErr != nil {
			return min(time.Until(o.due(held)), troublePoll), storageErr
		}
		return time.Until(o.due(held)), nil
	}
	if wait := time.Until(o.retryAt); wait > 0 {
		return min(wait, troublePoll), o.failure // meanwhile another instance may succeed
	}
	err := storageErr
	if !errors.Is(err, store.ErrShared) {
		err = o.order(ctx, st)
	}
	if errors.Is(err, store.ErrShared) {
		if held == nil {
			return lockPoll, err
		}
		// Without the lock every instance orders its own. That is better only than expiry.
		if wait := time.Until(held.cert.Leaf.NotAfter) - held.life()/6; wait > 0 {
			return min(wait, troublePoll), err
		}
		err = o.order(ctx, st.Alone())
	}
	switch {
	case errors.Is(err, store.ErrBusy):
		return lockPoll, o.failure
	case err != nil && ctx.Err() == nil:
		wait := backoff(err, o.failures, held)
		if f, ok := errors.AsType[*order.Failure](err); ok {
			f.Follow(o.failure)
		}
		o.failure, o.failures, o.retryAt = err, o.failures+1, time.Now().Add(wait)
		o.log.Warn("certificate not issued", "serving", o.served.Load() != nil, "retry_in", wait, "error", err)
		return 0, err
	}
	o.failure = nil
	return 0, storageErr
}

func (i *issued) life() time.Duration { return i.cert.Leaf.NotAfter.Sub(i.created) }

// due is when held is to be renewed.
func (o *ordered) due(held *issued) time.Time {
	due := renewalTime(held.created, held.cert.Leaf.NotAfter)
	if early := o.advice.renewal(held); !early.IsZero() && early.Before(due) {
		return early
	}
	return due
}

// backoff is the wait after a failure that follows so many others.
func backoff(err error, failures int, held *issued) time.Duration {
	wait := min(2*time.Second<<min(failures, 10), 5*time.Minute)
	if f, ok := errors.AsType[*order.Failure](err); ok && f.Counted {
		// CAs allow only a few failed validations an hour. And Let's Encrypt pauses a name after
		// 1,152 in a row, which hourly tries of two challenges would reach before a certificate expires.
		if wait = min(15*time.Second<<(2*min(failures, 10)), time.Hour); failures >= dayOfFailures {
			wait = 6 * time.Hour
		}
	}
	if held != nil {
		wait = min(wait, max(held.life()/20, time.Second)) // several tries before it expires, however short its life
	}
	return wait
}

// order gets a certificate, unless the last holder of the lock has just done so.
func (o *ordered) order(ctx context.Context, st *store.Store) error {
	select {
	case o.office.orders <- struct{}{}:
		defer func() { <-o.office.orders }()
	case <-ctx.Done():
		return ctx.Err()
	}
	unlock, err := st.TryLock(ctx, o.key())
	if err != nil {
		return err
	}
	defer unlock()
	held := o.held.Load()
	if err := o.sync(ctx, st); o.held.Load() != held {
		return nil
	} else if errors.Is(err, store.ErrShared) {
		return err
	}
	record, err := o.office.ca.Order(ctx, st, o.name)
	if err != nil {
		return err
	}
	if err := o.hold(record); err != nil {
		return err
	}
	leaf := o.held.Load().cert.Leaf
	o.log.Info("certificate issued", "issuer", issuerOf(leaf), "expires", leaf.NotAfter)
	// It is saved even during a stop. If that fails, the next sync says so and tries again.
	_ = o.sync(context.WithoutCancel(ctx), st)
	return nil
}

// sync brings memory and storage to the latest certificate that any of them has.
func (o *ordered) sync(ctx context.Context, st *store.Store) error {
	var have []byte
	if held := o.held.Load(); held != nil {
		have = held.record
	}
	latest, err := st.Newest(ctx, o.key(), have, func(record []byte) (time.Time, error) {
		_, created, err := store.DecodeCertificate(record)
		return created, err
	})
	if bytes.Equal(latest, have) {
		return err
	}
	return errors.Join(err, o.hold(latest))
}

func (o *ordered) hold(record []byte) error {
	cert, created, err := store.DecodeCertificate(record)
	if err == nil {
		o.held.Store(&issued{record, cert, created})
		o.serve(cert)
	}
	return err
}
