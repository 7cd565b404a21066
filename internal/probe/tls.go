package probe

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/internal/pemfile"
)

// TLS is a pool's upstream_tls with its files read.
type TLS struct {
	Traffic *tls.Config // has a ServerName only if one is configured
	Digest  string      // changes with the settings, and with what the files hold

	verifyChecks bool
}

// loadTLS reads u's files. secure says that some route speaks TLS to the pool.
func loadTLS(u config.UpstreamTLS, secure bool) (*TLS, error) {
	traffic := &tls.Config{
		ServerName:         u.ServerName,
		InsecureSkipVerify: u.Insecure,
		ClientSessionCache: tls.NewLRUClientSessionCache(256),
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %t", u.ServerName, u.Insecure)
	if u.CA != "" {
		roots, err := pemfile.Certificates(u.CA)
		if err != nil {
			return nil, err
		}
		traffic.RootCAs = x509.NewCertPool()
		for _, root := range roots {
			traffic.RootCAs.AddCert(root)
			fmt.Fprintf(digest, " root %x", root.Raw)
		}
	}
	if u.Cert != "" {
		pair, err := pemfile.Pair(u.Cert, u.Key)
		if err != nil {
			return nil, err
		}
		traffic.Certificates = []tls.Certificate{*pair}
		fmt.Fprintf(digest, " chain %x", pair.Certificate)
	}
	return &TLS{
		Traffic:      traffic,
		Digest:       hex.EncodeToString(digest.Sum(nil)[:16]),
		verifyChecks: !u.Insecure && (secure || u.CA != ""),
	}, nil
}

// forCheck has no session cache: a resumed session would hide a certificate that has changed.
func (t *TLS) forCheck(host string) *tls.Config {
	c := &tls.Config{
		ServerName:         cmp.Or(host, t.Traffic.ServerName),
		Certificates:       t.Traffic.Certificates,
		InsecureSkipVerify: true, // verify does it, as the name to send may not be the one to expect
	}
	if t.verifyChecks {
		c.VerifyConnection = func(cs tls.ConnectionState) error { return t.verify(cs.PeerCertificates, host) }
	}
	return c
}

// verify takes a certificate for the check's host or for server_name. With neither it judges
// only the chain, since traffic asks for the client's host and never for the node's address.
func (t *TLS) verify(chain []*x509.Certificate, host string) error {
	opts := x509.VerifyOptions{Roots: t.Traffic.RootCAs, Intermediates: x509.NewCertPool(), DNSName: t.Traffic.ServerName}
	if host != "" && (opts.DNSName == "" || chain[0].VerifyHostname(host) == nil) {
		opts.DNSName = host
	}
	for _, c := range chain[1:] {
		opts.Intermediates.AddCert(c)
	}
	_, err := chain[0].Verify(opts)
	return err
}
