package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A CA is a certificate authority that lasts as long as one test.
type CA struct {
	PEM  []byte // the root certificate
	File string // holds PEM

	root tls.Certificate
}

// A Leaf is a certificate with its key, in memory and in PEM files.
type Leaf struct {
	TLS               tls.Certificate
	CertFile, KeyFile string
}

// NewCA makes an authority whose name no other has.
func NewCA(t testing.TB) *CA {
	t.Helper()
	root := sign(t, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test CA " + rand.Text()[:8]},
		NotAfter:              time.Now().AddDate(10, 0, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})
	ca := &CA{File: filepath.Join(t.TempDir(), "ca.pem"), root: root}
	ca.PEM = writePEM(t, ca.File, "CERTIFICATE", root.Certificate[0])
	return ca
}

// Pool returns a new pool that trusts only this authority.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.root.Leaf)
	return pool
}

// Issue makes a certificate for DNS names or IP addresses, good for a server and for a client.
// The first name is also its common name.
func (ca *CA) Issue(t testing.TB, names ...string) Leaf {
	t.Helper()
	template := &x509.Certificate{
		NotAfter:    time.Now().AddDate(0, 0, 90),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for i, name := range names {
		if i == 0 {
			template.Subject.CommonName = name
		}
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	dir := t.TempDir()
	leaf := Leaf{
		TLS:      sign(t, &ca.root, template),
		CertFile: filepath.Join(dir, "cert.pem"),
		KeyFile:  filepath.Join(dir, "key.pem"),
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.TLS.PrivateKey)
	must(t, err)
	writePEM(t, leaf.CertFile, "CERTIFICATE", leaf.TLS.Certificate[0])
	writePEM(t, leaf.KeyFile, "PRIVATE KEY", key)
	return leaf
}

// sign gives template a new key. Without an issuer, that key signs it.
func sign(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	parsed, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: parsed}
}

func writePEM(t testing.TB, path, kind string, der []byte) []byte {
	t.Helper()
	text := pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
	must(t, os.WriteFile(path, text, 0o600))
	return text
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
