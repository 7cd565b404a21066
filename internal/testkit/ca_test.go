package testkit

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"testing"
)

func TestIssuedFilesVerifyOnlyUnderTheirOwnCA(t *testing.T) {
	ca := NewCA(t)
	leaf := ca.Issue(t, "app.test", "::1")
	pair, err := tls.LoadX509KeyPair(leaf.CertFile, leaf.KeyFile)
	must(t, err)
	rootPEM, err := os.ReadFile(ca.File)
	must(t, err)
	fromFile := x509.NewCertPool()
	fromFile.AppendCertsFromPEM(rootPEM)

	for name, c := range map[string]struct {
		options x509.VerifyOptions
		valid   bool
	}{
		"name":       {x509.VerifyOptions{Roots: ca.Pool(), DNSName: "app.test"}, true},
		"address":    {x509.VerifyOptions{Roots: fromFile, DNSName: "::1"}, true},
		"client":     {x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true},
		"other name": {x509.VerifyOptions{Roots: ca.Pool(), DNSName: "other.test"}, false},
		"other CA":   {x509.VerifyOptions{Roots: NewCA(t).Pool()}, false},
	} {
		if _, err := pair.Leaf.Verify(c.options); (err == nil) != c.valid {
			t.Errorf("%s: error %v, want valid = %t", name, err, c.valid)
		}
	}
}
