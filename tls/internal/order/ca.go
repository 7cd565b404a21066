// Package order talks to an ACME CA: it orders a certificate, asks when to renew it,
// and fetches its OCSP staple. It decides nothing about when, and binds no port.
package order

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/tls/internal/dns01"
	"github.com/drover-lb/drover/tls/internal/store"
)

const orderTimeout = 10 * time.Minute // beside the waits for DNS

// A CA is how to reach one. Its files are read at each use, so they may be replaced.
type CA struct {
	ACME     config.ACME
	Outbound config.Outbound
	HTTP01   bool // a listener answers HTTP-01 challenges
}

// Check reads the files that an order needs, and sends nothing.
func (ca CA) Check() error {
	client, err := ca.dial()
	if err != nil {
		return err
	}
	if _, err := ca.binding(); err != nil {
		return err
	}
	_, err = ca.solvers(context.Background(), client, nil)
	return err
}

// Key is where the certificate for name is stored. Each CA has its own place, or two
// instances would replace each other's for ever while only one has a new directory.
func (ca CA) Key(name string) string {
	return ca.folder() + "/" + strings.Replace(name, "*", "+", 1) + "/certificate.json"
}

func (ca CA) folder() string {
	host := ""
	if u, err := url.Parse(ca.ACME.Directory); err == nil {
		host = u.Hostname()
	}
	return fmt.Sprintf("acme/%.200s-%s", host, digest(ca.ACME.Directory))
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}

// Order gets a certificate for name with a new key, as a stored record. The account's key and
// the challenges go in st. replaces, unless nil, is the one that this renews (RFC 9773, section 5).
func (ca CA) Order(ctx context.Context, st *store.Store, name string, replaces *x509.Certificate) ([]byte, error) {
	limit := orderTimeout
	if dns := ca.ACME.DNS; dns != nil {
		limit += dns.PropagationDelay + dns.PropagationTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	client, err := ca.dial()
	if err != nil {
		return nil, err
	}
	defer client.HTTPClient.CloseIdleConnections()
	record, err := ca.order(ctx, client, st, name, replaces)
	if err != nil {
		return nil, ca.explain(name, err)
	}
	return record, nil
}

func (ca CA) order(ctx context.Context, client *acme.Client, st *store.Store, name string, replaces *x509.Certificate) ([]byte, error) {
	solvers, err := ca.solvers(ctx, client, st)
	if err != nil {
		return nil, err
	}
	account, err := ca.account(ctx, client, st)
	if err != nil {
		return nil, err
	}
	key, err := store.NewKey()
	if err != nil {
		return nil, err
	}
	csr, err := acmez.NewCSR(key, []string{name})
	if err != nil {
		return nil, err
	}
	params, err := acmez.OrderParametersFromCSR(account, csr)
	if err != nil {
		return nil, err
	}
	params.Replaces = replaces
	chains, err := (&acmez.Client{Client: client, ChallengeSolvers: solvers}).ObtainCertificate(ctx, params)
	if err != nil {
		return nil, placed{err}
	} else if len(chains) == 0 {
		return nil, placed{errors.New("the CA sent no certificate")}
	}
	now := time.Now()
	record, err := store.Encode(key, chains[0].ChainPEM, now)
	if err != nil {
		return nil, err
	}
	cert, _, err := store.DecodeCertificate(record)
	if err != nil {
		return nil, placed{fmt.Errorf("the CA sent a certificate that cannot be used: %w", err)}
	}
	if !cert.Leaf.NotAfter.After(now) {
		return nil, placed{fmt.Errorf("the CA sent a certificate that expired at %s\n  fix: set this machine's clock", cert.Leaf.NotAfter.Format(time.RFC3339))}
	}
	return record, nil
}

func (ca CA) solvers(ctx context.Context, client *acme.Client, st *store.Store) (map[string]acmez.Solver, error) {
	if ca.ACME.DNS != nil {
		solver, err := dns01.Solver(ctx, *ca.ACME.DNS, client.HTTPClient)
		return map[string]acmez.Solver{acme.ChallengeTypeDNS01: solver}, err
	}
	solvers := map[string]acmez.Solver{acme.ChallengeTypeTLSALPN01: poster{st}}
	if ca.HTTP01 {
		solvers[acme.ChallengeTypeHTTP01] = poster{st}
	}
	return solvers, nil
}

// A poster solves a challenge by putting it in the store, where every listener of every instance looks.
type poster struct{ store *store.Store }

func (p poster) Present(ctx context.Context, c acme.Challenge) error {
	return p.store.Post(ctx, stored(c))
}

func (p poster) CleanUp(ctx context.Context, c acme.Challenge) error {
	p.store.Withdraw(context.WithoutCancel(ctx), stored(c))
	return nil
}

func stored(c acme.Challenge) store.Challenge {
	return store.Challenge{Type: c.Type, Name: c.Identifier.Value, Token: c.Token, KeyAuth: c.KeyAuthorization}
}

// RenewalTime asks when leaf should be renewed (RFC 9773). It is zero if the CA does not say.
func (ca CA) RenewalTime(ctx context.Context, leaf *x509.Certificate) (time.Time, error) {
	client, err := ca.dial()
	if err != nil {
		return time.Time{}, err
	}
	defer client.HTTPClient.CloseIdleConnections()
	info, err := client.GetRenewalInfo(ctx, leaf)
	if errors.Is(err, acme.ErrUnsupported) {
		err = nil
	}
	return info.SelectedTime, err
}
