package outbound

import (
	"crypto/x509"
	"slices"

	"github.com/drover-lb/drover/internal/pemfile"
)

// Roots returns the system's roots plus the certificates in files, skipping "".
// With no file it returns nil, which crypto/tls takes for the system's and loads only when needed.
func Roots(files ...string) (*x509.CertPool, error) {
	if !slices.ContainsFunc(files, func(file string) bool { return file != "" }) {
		return nil, nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool() // a container image may have no roots of its own
	}
	if err := AddRoots(pool, files...); err != nil {
		return nil, err
	}
	return pool, nil
}

// AddRoots adds the certificates in files to pool, skipping "".
func AddRoots(pool *x509.CertPool, files ...string) error {
	for _, file := range files {
		if file == "" {
			continue
		}
		certs, err := pemfile.Certificates(file)
		if err != nil {
			return err
		}
		for _, cert := range certs {
			pool.AddCert(cert)
		}
	}
	return nil
}
