package outbound

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"os"
)

// Roots returns the system's roots plus the certificates in files, skipping "".
// With no file it returns nil, which crypto/tls takes for the system's and loads only when needed.
func Roots(files ...string) (*x509.CertPool, error) {
	var pool *x509.CertPool
	for _, file := range files {
		if file == "" {
			continue
		}
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA file: %w\n  fix: give the path of a PEM file that this user may read", err)
		}
		if pool == nil {
			// A container image may have no roots of its own.
			if pool, err = x509.SystemCertPool(); err != nil {
				pool = x509.NewCertPool()
			}
		}
		if !pool.AppendCertsFromPEM(CleanPEM(data)) {
			return nil, fmt.Errorf("%s holds no PEM certificate\n  fix: give a file with a \"-----BEGIN CERTIFICATE-----\" block", file)
		}
	}
	return pool, nil
}

// CleanPEM undoes what editors and pasting do to a PEM file, and encoding/pem silently skips a
// block for: byte order marks, indentation, and files joined without a line break.
func CleanPEM(data []byte) []byte {
	data = bytes.ReplaceAll(data, []byte("\ufeff"), nil)
	data = bytes.ReplaceAll(data, []byte("----------BEGIN"), []byte("-----\n-----BEGIN"))
	clean := make([]byte, 0, len(data)+1)
	for line := range bytes.Lines(data) {
		clean = append(append(clean, bytes.TrimSpace(line)...), '\n')
	}
	return clean
}
