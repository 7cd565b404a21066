package certs

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/gomodule/redigo/redis"

	"github.com/drover-lb/drover/internal/testkit"
	"github.com/drover-lb/drover/test/internal/pebble"
	"github.com/drover-lb/drover/test/internal/rig"
)

const valkeyPassword = "s3cret/p@ss"

// A valkey is a server that wants TLS and a password, and keeps nothing across a restart.
// drover's user has only the rights that the manual lists.
type valkey struct {
	*rig.Process
	url  string
	ca   *testkit.CA
	conf string
	t    *testing.T
}

func startValkey(t *testing.T, host string) *valkey {
	t.Helper()
	v, port := &valkey{ca: testkit.NewCA(t), t: t}, rig.FreePort(t)
	leaf := v.ca.Issue(t, host)
	v.url = fmt.Sprintf("rediss://%s@%s:%d/2", url.UserPassword("drover", valkeyPassword), host, port)
	v.conf = file(t, fmt.Sprintf(`bind %s
port 0
tls-port %d
tls-cert-file %s
tls-key-file %s
tls-auth-clients no
save ""
dir %s
user default off
user admin on >admin ~* +@all
user drover on >%s ~drover:* +@connection +@read +@write +@scripting
`, host, port, leaf.CertFile, leaf.KeyFile, t.TempDir(), valkeyPassword))
	v.restart()
	return v
}

func (v *valkey) restart() {
	v.t.Helper()
	v.Process = rig.Start(v.t, "valkey-server", v.conf)
	v.Until("it to listen", func() bool { return strings.Contains(v.Log(), "Ready to accept connections") })
}

func (v *valkey) do(command string, args ...any) (any, error) {
	v.t.Helper()
	conn, err := redis.DialURL(v.url, redis.DialTLSConfig(&tls.Config{RootCAs: v.ca.Pool()}))
	must(v.t, err)
	defer conn.Close()
	_, err = conn.Do("AUTH", "admin", "admin")
	must(v.t, err)
	return conn.Do(command, args...)
}

func (v *valkey) keys(pattern string) []string {
	v.t.Helper()
	keys, err := redis.Strings(v.do("KEYS", pattern))
	must(v.t, err)
	return keys
}

// yaml is the "acme" and "outbound" keys for ca and this store.
func (v *valkey) yaml(ca *pebble.CA) string {
	return fmt.Sprintf("acme: {email: ops@example.com, directory: %q, storage: %q}\noutbound: {ca: %q}\n",
		ca.Directory, v.url, file(v.t, read(v.t, ca.CAFile)+string(v.ca.PEM)))
}
