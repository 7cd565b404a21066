// Package squid runs a real forward proxy that wants a password, for a test.
package squid

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-lb/drover/test/internal/rig"
)

// The one account. Its password has characters that a URL must encode.
const (
	User     = "drover"
	Password = "s3cret/p@ss"
)

// A Proxy is one Squid on loopback.
type Proxy struct {
	Addr string // 127.0.0.1:port
	URL  string // with the user and password

	t   testing.TB
	dir string
}

// Start runs Squid until the test ends. It lets through only these hosts, which are addresses or
// names; it takes each name for 127.0.0.1. Go never sends a request for loopback to a proxy,
// so give a server such a name as "api.test", which then works only through Squid.
func Start(t testing.TB, hosts ...string) *Proxy {
	t.Helper()
	program := rig.Need(t, "squid")
	helpers, _ := filepath.Glob("/usr/lib*/squid/basic_ncsa_auth")
	if len(helpers) == 0 {
		rig.Lacking(t, "Squid's basic_ncsa_auth")
	}
	// Squid will not stay root, and another user cannot enter t.TempDir.
	dir, err := os.MkdirTemp("", "drover-squid-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	port := rig.FreePort(t)
	p := &Proxy{Addr: fmt.Sprint("127.0.0.1:", port), t: t, dir: dir}
	p.URL = (&url.URL{Scheme: "http", User: url.UserPassword(User, Password), Host: p.Addr}).String()

	names := "localhost"
	for _, host := range hosts {
		if net.ParseIP(host) == nil {
			names += " " + host
		}
	}
	for name, text := range map[string]string{
		"hosts":     "127.0.0.1 " + names + "\n",
		"passwords": rig.Run(t, "htpasswd", "-nbm", User, Password).Stdout,
		"squid.conf": fmt.Sprintf(`http_port %[1]s
visible_hostname localhost
hosts_file %[2]s/hosts
auth_param basic program %[3]s %[2]s/passwords
auth_param basic children 1
acl known proxy_auth REQUIRED
acl listed dstdomain -n %[4]s
http_access deny !known
http_access allow listed
http_access deny all
access_log stdio:%[2]s/access.log
cache_log /dev/null
pid_filename none
netdb_filename none
cache deny all
cache_mem 0
pinger_enable off
shutdown_lifetime 0 seconds
`, p.Addr, dir, helpers[0], strings.Join(hosts, " ")),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}

	// The service name keeps its shared memory apart from that of other Squids.
	service := fmt.Sprint("drover", port)
	cmd := exec.Command(program, "-N", "-d", "1", "-n", service, "-f", filepath.Join(dir, "squid.conf"))
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		if err := os.Chown(dir, nobody, nobody); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		segments, _ := filepath.Glob("/dev/shm/" + service + "-*") // a killed Squid leaves them behind
		for _, segment := range segments {
			os.Remove(segment)
		}
	})
	process := rig.StartCommand(t, cmd)
	process.Until("it to listen", func() bool { return strings.Contains(process.Log(), "Accepting HTTP Socket connections") })
	return p
}

// AccessLog is Squid's own record. A tunnel gets its line, "TCP_TUNNEL/200 ... CONNECT host:port user", when it ends.
func (p *Proxy) AccessLog() string {
	text, err := os.ReadFile(filepath.Join(p.dir, "access.log"))
	if err != nil {
		p.t.Error(err)
	}
	return string(text)
}
