package clients

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-lb/drover/test/internal/rig"
)

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr info;
events {}
http {
	access_log off;
	client_body_temp_path tmp;
	proxy_temp_path tmp;
	fastcgi_temp_path tmp;
	uwsgi_temp_path tmp;
	scgi_temp_path tmp;
	server {
		listen %s proxy_protocol %s;
		ssl_certificate %s;
		ssl_certificate_key %s;
		return 200 "$proxy_protocol_addr:$proxy_protocol_port $proxy_protocol_server_port ";
	}
}`

func TestNginxGetsTheClientsAddress(t *testing.T) {
	for scheme, ssl := range map[string]string{"http": "", "https": "ssl", "tcp": "ssl"} {
		for _, version := range []string{"v1", "v2"} {
			t.Run(scheme+" "+version, func(t *testing.T) {
				s, dir, addr := newSite(t), t.TempDir(), fmt.Sprint("127.0.0.1:", rig.FreePort(t))
				file := filepath.Join(dir, "nginx.conf")
				must(t, os.WriteFile(file, fmt.Appendf(nil, nginxConfig, addr, ssl, s.leaf.CertFile, s.leaf.KeyFile), 0o600))
				nginx := rig.Start(t, "nginx", "-p", dir, "-c", file, "-e", "stderr")
				nginx.Until("it to listen", func() bool {
					_, err := os.Stat(filepath.Join(dir, "nginx.pid"))
					return err == nil
				})
				s.start(t, scheme, addr, "proxy_protocol: "+version)
				_, port, _ := net.SplitHostPort(s.Addr("https"))

				// A connection to nginx that served one client would name it to the next.
				for i, from := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.3", "127.0.0.2"} {
					got := s.curl(t, []string{"--http1.1", "--http2"}[i%2], "--interface", from, "-w", "%{local_port}", "https://app.test/")
					words := strings.Fields(got.Stdout)
					if len(words) != 3 || words[0] != from+":"+words[2] || words[1] != port {
						t.Errorf("from %s to port %s: %v", from, port, got)
					}
				}
				if strings.Contains(nginx.Log(), "broken header") {
					t.Errorf("nginx could not read a header, perhaps a health check's:\n%s", nginx.Log())
				}
			})
		}
	}
}
