package certs

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-lb/drover/internal/state"
	"github.com/drover-lb/drover/tls/internal/store"
)

// What version 1 wrote, and where, must open for good. The key was made for this test alone.
const (
	sampleKey   = `"-----BEGIN PRIVATE KEY-----\nMIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgo7su/Uc0yiaebhFE\n4Hi16xTmIrUs0aBJ5DpKa9/qB4+hRANCAAS9Leqc/9/V69kIJL5D58chWs2LQGxu\nubpSLvnYp996g0oA+SubthegickNnnwAw0jvoCsHbnCRjIn2CXu42PEM\n-----END PRIVATE KEY-----\n"`
	sampleChain = `"-----BEGIN CERTIFICATE-----\nMIIBjTCCATKgAwIBAgIUBnbjygdL8hHothLh8yFbjlZ4PjYwCgYIKoZIzj0EAwIw\nETEPMA0GA1UEAwwGc2FtcGxlMCAXDTI2MTIyNTE0MjUxM1oYDzIxMjYxMjAxMTQy\nNTEzWjARMQ8wDQYDVQQDDAZzYW1wbGUwWTATBgcqhkjOPQIBBggqhkjOPQMBBwNC\nAAS9Leqc/9/V69kIJL5D58chWs2LQGxuubpSLvnYp996g0oA+SubthegickNnnwA\nw0jvoCsHbnCRjIn2CXu42PEMo2YwZDAdBgNVHQ4EFgQUUftQ/SaCyBB/J9J5lpyL\nt6sPKdYwHwYDVR0jBBgwFoAUUftQ/SaCyBB/J9J5lpyLt6sPKdYwDwYDVR0TAQH/\nBAUwAwEB/zARBgNVHREECjAIggZhLnRlc3QwCgYIKoZIzj0EAwIDSQAwRgIhAORa\nnXhtSHSkzmihPLeFL64GLJI4RTWUkuNQPlspmaLkAiEA3pp26Ckm4oCHfc4E8mhW\n8BaBcx6QeTW4GFOG/uTVbFY=\n-----END CERTIFICATE-----\n"`

	sampleAccount   = `{"version":1,"created":"2026-01-01T00:00:00Z","key":` + sampleKey + `}`
	sampleRecord    = `{"version":1,"created":"2026-01-01T00:00:00Z","key":` + sampleKey + `,"chain":` + sampleChain + `}`
	sampleChallenge = `{"version":1,"expires":"2120-01-01T00:00:00Z","type":"http-01","name":"a.test","token":"tok","key_authorization":"tok.print"}`
)

func put(t *testing.T, dir, key, value string) string {
	t.Helper()
	path := filepath.Join(dir, "certs", key)
	if err := state.WriteFile(path, []byte(value)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVersionOneOpens(t *testing.T) {
	dir := t.TempDir()
	put(t, dir, "internal/root.json", sampleRecord)
	put(t, dir, "acme/127.0.0.1-1f384493/a.test/certificate.json", sampleRecord)
	put(t, dir, "challenges/any.json", sampleChallenge)
	put(t, dir, "challenges/old.json", strings.NewReplacer("2120", "2020", `"tok"`, `"old"`).Replace(sampleChallenge))
	put(t, dir, "challenges/cut.json", sampleChallenge[:40])

	m := open(t, dir, nil)
	cfg := acmeConfig("https://127.0.0.1:1/dir", route("a.test", viaACME), route("b.test", viaInternal))
	configure(t, m, cfg)
	if name := served(t, m, "a.test", "a.test", viaACME).Subject.CommonName; name != "sample" {
		t.Errorf("the stored certificate is not served, but %q", name)
	}
	if name := served(t, m, "b.test", "b.test", viaInternal).Issuer.CommonName; name != "sample" {
		t.Errorf("the stored root does not sign, but %q", name)
	}
	if answer, _ := m.HTTPChallenge(t.Context(), "A.test.:80", "tok"); answer != "tok.print" {
		t.Errorf("the stored challenge gives %q", answer)
	}
	for _, ask := range [][2]string{{"a.test", "old"}, {"a.test", "other"}, {"b.test", "tok"}, {"", ""}} {
		if _, ok := m.HTTPChallenge(t.Context(), ask[0], ask[1]); ok {
			t.Errorf("%v is answered", ask)
		}
	}
	if _, ok := m.ALPNChallenge(t.Context(), "a.test"); ok {
		t.Error("an HTTP-01 challenge is answered over TLS-ALPN-01")
	}
	if _, err := store.DecodeKey([]byte(sampleAccount)); err != nil {
		t.Error(err)
	}
}

// A new root would cut off every agent, so one that cannot be read is never replaced.
func TestUnreadableRootIsKept(t *testing.T) {
	for want, record := range map[string]string{
		"is damaged":                sampleRecord[:200],
		"written by a newer drover": `{"version":2,"key":{}}`,
	} {
		dir := t.TempDir()
		path := put(t, dir, "internal/root.json", record)
		err := open(t, dir, nil).Configure(routes(route("a.test", viaInternal)))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want the path and %q", err, want)
		}
		if now, _ := os.ReadFile(path); !bytes.Equal(now, []byte(record)) {
			t.Errorf("a root that %s was overwritten", want)
		}
	}
}
